"""A real S3 API on loopback: moto by default, or MinIO when TEST_S3=minio."""

import json
import os
import shutil
import subprocess
import sys
import uuid

import boto3
import urllib3

from tests.support.processes import clean_env, free_port, http, wait_until

KIND = os.environ.get("TEST_S3", "moto")
_ROOT = {"AWS_ACCESS_KEY_ID": "dummyroot", "AWS_SECRET_ACCESS_KEY": "dummyrootsecret"}
_EVERYTHING = [{"Effect": "Allow", "Action": "*", "Resource": "*"}]


def _policy(statements):
    return json.dumps({"Version": "2012-10-17", "Statement": statements})


class S3Server:
    """Checks signatures and policies. `env` is the environment of its administrator."""

    def __init__(self, directory, kind=KIND):
        self.kind, self.port = kind, free_port()
        self.endpoint = f"http://127.0.0.1:{self.port}"
        self.env = {"AWS_ENDPOINT_URL": self.endpoint, **_ROOT}
        directory.mkdir(parents=True, exist_ok=True)
        if kind == "minio":
            assert shutil.which("minio"), "minio is not on PATH; `make test-minio` installs it"
            command = ["minio", "server", "--address", f"127.0.0.1:{self.port}", "--quiet"]
            command += ["--certs-dir", directory / "certs", directory / "data"]
        else:
            command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(self.port)]
        env = clean_env(
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
            MINIO_CALLHOME_ENABLE="off",
            MINIO_ROOT_USER=_ROOT["AWS_ACCESS_KEY_ID"],
            MINIO_ROOT_PASSWORD=_ROOT["AWS_SECRET_ACCESS_KEY"],
            MINIO_KMS_SECRET_KEY="test-key:" + "A" * 43 + "=",
            AWS_ENDPOINT_URL=None,
        )
        with (directory / "s3.log").open("ab") as log:
            self.process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        wait_until(self._is_ready, what=kind)
        if kind == "moto":
            self.env = self.user(_EVERYTHING)
        self.client = self.client_for(self.env)

    def _is_ready(self):
        assert self.process.poll() is None
        path = "/minio/health/cluster" if self.kind == "minio" else "/moto-api/"
        try:
            return http.request("GET", self.endpoint + path).status == 200
        except urllib3.exceptions.HTTPError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def client_for(self, env, service="s3"):
        return boto3.Session(
            env["AWS_ACCESS_KEY_ID"],
            env["AWS_SECRET_ACCESS_KEY"],
            env.get("AWS_SESSION_TOKEN"),
            "us-east-1",
        ).client(service, endpoint_url=self.endpoint)

    def new_bucket(self):
        name = f"test-{uuid.uuid4().hex}"
        self.client.create_bucket(Bucket=name)
        return name

    def objects(self, bucket, prefix=""):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        return {item["Key"]: item["Size"] for page in pages for item in page.get("Contents", ())}

    def user(self, statements):
        """The environment of an identity that has only these IAM statements."""
        if self.kind == "minio":
            keys = self.client_for(self.env, "sts").assume_role(
                RoleArn="arn:xxx:xxx:xxx:xxxx",
                RoleSessionName="test",
                DurationSeconds=3600,
                Policy=_policy(statements),
            )["Credentials"]
        else:
            self.check_signatures(False)
            iam, name = self.client_for(self.env, "iam"), uuid.uuid4().hex
            iam.create_user(UserName=name)
            iam.put_user_policy(UserName=name, PolicyName="p", PolicyDocument=_policy(statements))
            keys = iam.create_access_key(UserName=name)["AccessKey"]
            self.check_signatures(True)
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys.get("SessionToken"),
        }

    def write_only_user(self, bucket):
        resource = f"arn:aws:s3:::{bucket}/data/*"
        return self.user([{"Effect": "Allow", "Action": ["s3:PutObject"], "Resource": [resource]}])

    def check_signatures(self, on):
        """moto's switch for checking signatures and policies."""
        url, body = self.endpoint + "/moto-api/reset-auth", b"0" if on else b"inf"
        http.request("POST", url, body=body, headers={"content-type": "text/plain"})
