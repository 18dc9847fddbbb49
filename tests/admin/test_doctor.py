import json

import pytest

from tests.support.processes import free_port, run_uncut
from tests.support.s3_stub import S3Stub, error
from uncut.app.admin.sdk_checks import check_sdk_settings

SOUND = {
    "OTEL_ATTRIBUTE_COUNT_LIMIT": "100000",
    "OTEL_SPAN_EVENT_COUNT_LIMIT": "100000",
    "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT": "SPAN_ONLY",
}


def test_a_sound_set_up(s3, bucket, sink):
    options = ["--store", f"s3://{bucket}", "--forward", sink.options["forward"]]
    result = run_uncut("doctor", "--json", *options, env=s3.env | SOUND, check=True)
    assert [item["level"] for item in json.loads(result.stdout)] == ["ok"] * 9
    assert not s3.objects(bucket)


def test_each_fault_comes_with_its_fix(s3, bucket):
    env = s3.write_only_user(bucket) | SOUND | {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "2000"}
    options = ["--store", f"s3://{bucket}", "--forward", f"http://127.0.0.1:{free_port()}"]
    result = run_uncut("doctor", *options, env=env)
    assert result.returncode == 1
    printed = " ".join(result.stdout.decode().split())
    for words in ("ok store write", "problem store read", "problem store list", "problem backend"):
        assert words in printed
    for fix in ("s3:ListBucket", "--forward-protocol", "unset OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT"):
        assert fix in printed


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({"put": lambda call: call.headers.clear()}, {"store conditional write": "problem"}),
        ({"versions": error(501, "NotImplemented")}, {"store versions": "warning"}),
        ({"versions": error(403, "AccessDenied")}, {"store versions": "warning"}),
        ({"bulk_delete": error(501, "NotImplemented")}, {}),
        (
            {"bulk_delete": (200, "<DeleteResult/>"), "delete": (204, "")},
            {"store delete": "problem", "store versions": "problem"},
        ),
    ],
    ids=["overwrites", "no versions", "versions denied", "no bulk delete", "deletes nothing"],
)
@pytest.mark.slow
def test_what_a_store_lacks_is_found(answers, expected, cleanup):
    stub = S3Stub(cleanup)
    stub.answers = answers
    result = run_uncut("doctor", "--json", "--store", "s3://bucket", env=stub.env | SOUND)
    levels = {item["check"]: item["level"] for item in json.loads(result.stdout)}
    assert {check: level for check, level in levels.items() if level != "ok"} == expected


@pytest.mark.parametrize(
    ("change", "level", "fix"),
    [
        ({"OTEL_ATTRIBUTE_COUNT_LIMIT": ""}, "warning", "export OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"),
        ({"OTEL_SPAN_EVENT_COUNT_LIMIT": "10"}, "problem", "export OTEL_SPAN_EVENT_COUNT_LIMIT"),
        ({"OTEL_SDK_DISABLED": "True"}, "problem", "unset OTEL_SDK_DISABLED"),
        ({"OPENINFERENCE_HIDE_INPUTS": "true"}, "problem", "unset OPENINFERENCE_HIDE_INPUTS"),
        (
            {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.1"},
            "problem",
            "export OTEL_TRACES_SAMPLER=always_on",
        ),
    ],
)
def test_sdk_settings(change, level, fix):
    [finding] = check_sdk_settings(SOUND | change)
    assert finding.level == level and finding.fix.startswith(fix)
