"""The AWS recipes of docs/deploy.md, run as printed, with `aws` standing for the same API call."""

import json
import re
import subprocess
from pathlib import Path

import botocore.session
from botocore import xform_name
from botocore.validate import validate_parameters

ROOT = Path(__file__).parents[2]
RECORDING_AWS = r"""aws() { printf '%s\0' "$@"; printf '\1'; }"""


def aws_calls():
    """Each call's service, command and options."""
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    script = "\n".join([RECORDING_AWS, *(block for block in blocks if "aws " in block)])
    done = subprocess.run(["sh", "-ec", script], cwd=ROOT, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    for line in done.stdout.split("\0\1")[:-1]:
        service, command, *words = line.split("\0")
        yield service, command, dict(zip(words[::2], words[1::2], strict=True))


def test_every_file_is_used_and_no_placeholder_is_left():
    values = [value for *_, options in aws_calls() for value in options.values()]
    documents = [value for value in values if value.startswith("{")]
    files = [*ROOT.glob("deploy/iam/*.json"), *ROOT.glob("deploy/bucket/*.json")]
    assert len(set(documents)) == len(files)
    assert not re.findall("BUCKET|PREFIX|TENANT", "".join(documents))
    for resource in re.findall(r'"arn:aws:s3:::(.*?)"', "".join(documents)):
        assert resource == "my-bucket" or resource.startswith("my-bucket/uncut/")


def test_each_call_fits_the_aws_api():
    for service, command, options in aws_calls():
        model = botocore.session.Session().get_service_model(service.removesuffix("api"))
        [operation] = [name for name in model.operation_names if xform_name(name, "-") == command]
        shape = model.operation_model(operation).input_shape
        names = {f"--{xform_name(name, '-')}": name for name in shape.members}
        parameters = {}
        for option, value in options.items():
            name = names[option]
            parsed = (
                json.loads(value) if value.startswith("{") else dict([value.partition("=")[::2]])
            )
            parameters[name] = parsed if shape.members[name].type_name == "structure" else value
        validate_parameters(parameters, shape)
