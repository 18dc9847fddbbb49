"""A real kube-apiserver and etcd on loopback. It has no nodes, so no pod ever runs."""

import json
import secrets

import trustme
import urllib3

from tests.deploy.programs import answers, start
from tests.support.processes import free_port, wait_until


class Cluster:
    def __init__(self, cleanup, directory):
        etcd, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd_flags = {
            "data-dir": directory / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        start(
            cleanup, directory / "etcd.log", _command("etcd", etcd_flags), answers(f"{etcd}/health")
        )

        authority, port, token = trustme.CA(), free_port(), secrets.token_hex()
        ca, cert, key = (directory / f"{name}.pem" for name in ("ca", "cert", "key"))
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(ca)
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        (directory / "users.csv").write_text(f"{token},admin,1,system:masters\n")
        self._url = f"https://127.0.0.1:{port}"
        self._pool = urllib3.PoolManager(ca_certs=ca, retries=False, timeout=60)
        self._headers = {"authorization": f"Bearer {token}"}
        flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": cert,
            "tls-private-key-file": key,
            "token-auth-file": directory / "users.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": self._url,
            "service-account-key-file": key,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.96.0.0/24",
        }
        log = directory / "apiserver.log"
        command = _command("kube-apiserver", flags)
        start(cleanup, log, command, lambda: self.request("GET", "/readyz").status == 200)

        self.kubeconfig = directory / "kubeconfig"
        server = {"server": self._url, "certificate-authority": str(ca)}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        for kind in ("PodMonitor", "PrometheusRule"):
            self._define(kind)

    def request(self, method, path, body=None, **headers):
        headers = self._headers | {k.replace("_", "-"): v for k, v in headers.items()}
        return self._pool.request(method, self._url + path, json=body, headers=headers)

    def create(self, manifest, namespace=None):
        """Unknown and repeated fields are errors."""
        version, kind = manifest["apiVersion"], manifest["kind"].lower()
        plural = kind[:-1] + "ies" if kind[-1] == "y" else kind + ("es" if kind[-1] == "s" else "s")
        scope = f"/namespaces/{namespace}" if namespace else ""
        path = f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"
        if namespace:
            manifest = manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}
        return self.request("POST", f"{path}?fieldValidation=Strict", manifest)

    def create_pod(self, template, namespace):
        metadata = template.get("metadata", {}) | {"generateName": "pod-"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
        return self.create(pod, namespace)

    def restricted_namespace(self):
        name = f"test-{secrets.token_hex(4)}"
        labels = {
            f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")
        }
        metadata = {"name": name, "labels": labels}
        created = self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        assert created.status == 201
        return name

    def _define(self, kind):
        """The Prometheus Operator's own definitions are not at hand. These accept any spec."""
        group, plural = "monitoring.coreos.com", kind.lower() + "s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1", "served": True, "storage": True}
        definition = {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"{plural}.{group}"},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
            },
        }
        assert self.create(definition).status == 201
        wait_until(lambda: self.request("GET", f"/apis/{group}/v1/{plural}").status == 200)


def _command(program, flags):
    return [program, *(f"--{name}={value}" for name, value in flags.items())]
