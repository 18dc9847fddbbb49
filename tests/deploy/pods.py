"""Stands in for the kubelet: runs a rendered container as a process, on loopback."""

import re
import sys

from tests.deploy.charts import pod_template
from tests.deploy.programs import run
from tests.support.processes import UNCUT, Server, free_port


def sidecar_ports():
    return {name: free_port() for name in ("grpc", "http", "metrics")}


class Pod:
    """`files` has the contents of each Secret and ConfigMap, by name and then by key."""

    def __init__(self, manifest, directory, files=None):
        self.spec = pod_template(manifest)["spec"]
        self._directory, self._files = directory, files or {}
        for volume in self.spec["volumes"]:
            folder = directory / volume["name"]
            folder.mkdir(parents=True, exist_ok=True)
            source = volume.get("secret", {}).get("secretName")
            if source := source or volume.get("configMap", {}).get("name"):
                for key, content in self._files[source].items():
                    (folder / key).write_text(content)

    def container(self, name):
        containers = (*self.spec.get("initContainers", ()), *self.spec["containers"])
        return next(item for item in containers if item["name"] == name)

    def _local(self, container, text):
        mounts = {item["mountPath"]: item["name"] for item in container.get("volumeMounts", ())}
        if not mounts:
            return text
        pattern = rf"(?<![^= ])({'|'.join(mounts)})(?![\w-])"
        return re.sub(pattern, lambda found: str(self._directory / mounts[found[1]]), text)

    def env(self, name):
        container, env = self.container(name), {"UNCUT_TOKEN": None}
        for source in container.get("envFrom", ()):
            env |= self._files[source["secretRef"]["name"]]
        for item in container["env"]:
            if reference := item.get("valueFrom", {}).get("secretKeyRef"):
                env[item["name"]] = self._files[reference["name"]][reference["key"]]
            else:
                env[item["name"]] = self._local(container, item["value"])
        return env

    def arguments(self, name, env):
        container = self.container(name)
        return [
            re.sub(r"\$\((\w+)\)", lambda found: env[found[1]], self._local(container, argument))
            for argument in container["args"]
        ]

    def run(self, name="uncut", check=True, **extra_env):
        env = self.env(name) | extra_env
        if command := self.container(name).get("command"):
            assert command[0] == "python"
            return run(sys.executable, *command[1:], env=env, check=check)
        return run(*UNCUT, *self.arguments(name, env), env=env, check=check)

    def serve(self, cleanup, **extra_env):
        env = self.env("uncut") | extra_env
        command, *arguments = self.arguments("uncut", env)
        assert command == "serve"
        server = Server(env["UNCUT_DATA_DIR"], env)
        server.arguments = lambda: _on_loopback(arguments, "initContainers" in self.spec)
        cleanup.callback(server.kill)
        return server.start()


def _on_loopback(arguments, keep_ports):
    port = r"\2" if keep_ports else "0"
    moved = [re.sub(r"=(0\.0\.0\.0|\[::\]):(\d+)$", rf"=127.0.0.1:{port}", a) for a in arguments]
    # Off loopback a receiver demands tokens, and it must go on doing so.
    was_exposed = any(a.startswith("--otlp") and a not in moved for a in arguments)
    if was_exposed and "--allow-anonymous-ingest" not in arguments:
        moved.append("--require-ingest-token")
    return moved
