import re

import pytest
import yaml

from tests.deploy.charts import PRODUCTION, STORE, UNUSUAL, one, pod_template
from tests.deploy.pods import Pod, sidecar_ports
from tests.deploy.programs import DEPLOY, ROOT, Prometheus, read_yaml, run


def assert_accepted(cluster, manifests):
    namespace = cluster.restricted_namespace()
    answers = [cluster.create(manifest, namespace) for manifest in manifests]
    # Pod Security refuses pods, and only warns about what would make them.
    templates = list(filter(None, map(pod_template, manifests)))
    answers += [cluster.create_pod(template, namespace) for template in templates]
    assert templates
    for answer in answers:
        assert (answer.status, answer.headers.get("warning")) == (201, None), answer.data


@pytest.mark.parametrize("values", [STORE, PRODUCTION, UNUSUAL])
def test_the_chart_is_accepted(charts, cluster, values):
    assert_accepted(cluster, charts.render(values))


@pytest.mark.parametrize("kind", ["Deployment", "Job"])
@pytest.mark.parametrize("sidecar", [{}, {"outbox": {"persistent": True}}])
def test_the_agent_examples_are_accepted(charts, cluster, kind, sidecar):
    values = {"kind": kind, "uncut": {**STORE, "sidecar": sidecar}}
    assert_accepted(cluster, charts.render(values, charts.agent))


def test_the_regrading_example_is_accepted(charts, cluster):
    example = yaml.safe_load_all((ROOT / "helm/examples/regrade-job.yaml").read_text())
    assert_accepted(cluster, [*charts.render(STORE), *example])


def test_this_cluster_does_refuse_a_lax_pod(charts, cluster):
    manifests = charts.render({**STORE, "securityContext": {"allowPrivilegeEscalation": True}})
    with pytest.raises(AssertionError, match="PodSecurity"):
        assert_accepted(cluster, manifests)


def test_helm_installs_upgrades_and_uninstalls(charts, cluster):
    namespace = cluster.restricted_namespace()
    where = (f"--kubeconfig={cluster.kubeconfig}", f"--namespace={namespace}")
    installed = charts.helm("install", "uncut", charts.uncut, *where, values=STORE)
    assert "port-forward service/uncut-reader" in installed.stdout
    charts.helm("upgrade", "uncut", charts.uncut, *where, values=PRODUCTION)
    persistent = {"uncut": {**STORE, "sidecar": {"outbox": {"persistent": True}}}}
    charts.helm("install", "agent", charts.agent, *where, values=persistent)
    charts.helm("uninstall", "agent", "uncut", *where)
    claim = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/agent-uncut-sidecar"
    assert "deletionTimestamp" not in cluster.request("GET", claim).json()["metadata"]


def test_the_documented_install_works_as_written(charts, cluster):
    page = (ROOT / "docs/kubernetes.md").read_text()
    [script] = re.findall(r"```sh\n(cat > uncut.yaml.*?)```", page, re.S)
    env = charts.env | {"KUBECONFIG": cluster.kubeconfig, "IMAGE": "uncut", "STORE": STORE["store"]}
    run("sh", "-ec", script, env=env, cwd=charts.directory)
    accounts = cluster.request("GET", "/api/v1/namespaces/evals/serviceaccounts").json()["items"]
    roles = {
        item["metadata"]["name"]: item["metadata"]["annotations"]["eks.amazonaws.com/role-arn"]
        for item in accounts
    }
    assert {name: role.split("/")[1] for name, role in roles.items()} == {
        "agent-uncut-sidecar": "uncut-writer",
        "uncut-reader": "uncut-reader",
        "uncut-gc": "uncut-gc",
    }


def test_prometheus_discovers_and_scrapes_a_sidecar(
    charts, cluster, store, identities, cleanup, tmp_path
):
    sidecar = {"ports": sidecar_ports(), "credentialsSecret": "writer"}
    values = {"kind": "Job", "uncut": {"store": store, "sidecar": sidecar}}
    manifests, namespace = charts.render(values, charts.agent), cluster.restricted_namespace()
    cluster.create(one(manifests, "ServiceAccount"), namespace)
    name = cluster.create_pod(pod_template(one(manifests, "Job")), namespace).json()["metadata"][
        "name"
    ]
    cluster.request(
        "PATCH",
        f"/api/v1/namespaces/{namespace}/pods/{name}/status",
        {"status": {"phase": "Running", "podIP": "127.0.0.1"}},
        content_type="application/merge-patch+json",
    )
    pod = Pod(one(manifests, "Job"), tmp_path / "pod", identities)
    pod.serve(cleanup)
    pod.run("agent")

    config = read_yaml(DEPLOY / "prometheus/kubernetes.yaml")
    discovery = config["scrape_configs"][0]["kubernetes_sd_configs"][0]
    discovery["kubeconfig_file"] = str(cluster.kubeconfig)
    [series] = Prometheus(cleanup, tmp_path, config).wait_for(
        'uncut_records_total{job="uncut", signal="traces", result="accepted"} == 2'
    )
    assert (series["metric"]["namespace"], series["metric"]["pod"]) == (namespace, name)
