import json
import re

import pytest
import yaml

from tests.deploy.programs import DEPLOY, ROOT, Prometheus, read_yaml, run
from tests.support.processes import http
from tests.support.records import span, traces

ALERTS = DEPLOY / "prometheus/alerts.yaml"
RULES = {rule["alert"]: rule for rule in read_yaml(ALERTS)["groups"][0]["rules"]}
PANELS = json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
SELECTOR = re.compile(r"\b(?:(?:uncut|process)_\w+|up)\b(?:\{[^}]*\})?")


def fetches(outcome, reason):
    return f'uncut_artifact_fetch_total{{outcome="{outcome}", reason="{reason}"}}'


def age(queue):
    return f'uncut_outbox_oldest_age_seconds{{queue="{queue}"}}'


def records(signal, result):
    return f'uncut_records_total{{signal="{signal}", result="{result}"}}'


def outbox(upload, forward):
    return {
        'uncut_outbox_bytes{queue="upload"}': f"{upload}x60",
        'uncut_outbox_bytes{queue="forward"}': f"{forward}x60",
        "uncut_outbox_limit_bytes": "100x60",
    }


# An hour of series, one value a minute, and the only alert that may fire at its end.
ONCE, STEADY, LONG_AGO = "0x57 1x2", "0+5x60", "1x60"
BUSY = 'uncut_requests_total{result="busy"}'
RED_AGE = 'uncut_tenant_upload_age_seconds{tenant="red"}'
PUTS = 'uncut_store_calls_total{operation="put", result="ok"}'
SCENARIOS = [
    ("UncutDown", {'up{job="uncut"}': "1x50 0x9"}),
    (None, {'up{job="uncut"}': "1x58 0x1", 'up{job="other"}': "0x60"}),
    ("UncutSendersRefused", {BUSY: ONCE}),
    ("UncutSendersRefused", {BUSY: "_x58 1x2"}),
    (None, {BUSY: LONG_AGO, 'uncut_requests_total{result="accepted"}': STEADY}),
    ("UncutUploadsStalled", dict.fromkeys([age("upload"), age("forward"), RED_AGE], "0+60x60")),
    ("UncutOutboxDamaged", {'uncut_outbox_damaged_total{queue="upload"}': ONCE}),
    ("UncutOutboxDamaged", {"uncut_outbox_rebuilds_total": "_x58 1x2"}),
    (None, {"uncut_outbox_rebuilds_total": LONG_AGO}),
    ("UncutForwardingStalled", {age("upload"): "0x60", age("forward"): "0+60x60"}),
    ("UncutOutboxFilling", outbox(40, 40)),
    (None, outbox(30, 40)),
    ("UncutStoreDeniesWrites", {'uncut_store_calls_total{operation="put", result="denied"}': ONCE}),
    # A write-only gateway may not list the store's tokens.
    (None, {'uncut_store_calls_total{operation="list", result="denied"}': STEADY}),
    ("UncutHighPutRate", {PUTS: "0+6100x60"}),
    (None, {PUTS: "0+5900x60"}),
    ("UncutBackendUnauthorized", {'uncut_forward_requests_total{result="unauthorized"}': STEADY}),
    (
        "UncutBackendRejects",
        {records("traces", "rejected"): ONCE, records("traces", "forwarded"): "0x60"},
    ),
    (
        "UncutBackendRejects",
        {records("logs", "rejected"): ONCE, records("logs", "forwarded"): STEADY},
    ),
    (None, {records("logs", "rejected"): STEADY, records("logs", "forwarded"): "0x60"}),
    ("UncutRecordsShed", {records("traces", "shed"): ONCE}),
    ("UncutFetchDeniedByStore", {fetches("denied", "store_policy"): STEADY}),
    ("UncutFetchDenied", {fetches("denied", "bad_token"): STEADY}),
    (None, {fetches("denied", "no_token"): ONCE}),
    ("UncutFetchExpired", {fetches("expired", "retention"): ONCE}),
    ("UncutBucketLifecycleDeletes", {fetches("expired", "bucket_lifecycle"): ONCE}),
    ("UncutArtifactMissing", {fetches("missing", "not_in_store"): ONCE}),
    ("UncutArtifactCorrupt", {fetches("corrupt", "hash_mismatch"): ONCE}),
    ("UncutFetchUnavailable", {fetches("unavailable", "throttled"): STEADY}),
    (None, {fetches("unavailable", "throttled"): ONCE}),
    (None, {fetches("ok", "verified"): STEADY, fetches("erased", "erased"): STEADY}),
]


def test_each_alert_fires_for_its_own_cause_alone(tmp_path):
    assert {alert for alert, _ in SCENARIOS} == {None, *RULES}
    tests = [
        {
            "name": f"{alert}: {series}",
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "60m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}]
                    * bool(alert),
                }
            ],
        }
        for alert, series in SCENARIOS
    ]
    (tmp_path / "test.yaml").write_text(
        yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests})
    )
    run("promtool", "test", "rules", tmp_path / "test.yaml")


def test_each_alert_has_its_runbook_entry():
    assert re.findall(r"^## (\w+)$", (ROOT / "docs/runbook.md").read_text(), re.M) == list(RULES)
    for name, rule in RULES.items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"


def test_metrics_pass_promtool_and_are_documented(serve):
    text = http.request("GET", serve().url("metrics") + "/metrics").data.decode()
    run("promtool", "check", "metrics", input=text)
    documented = re.findall(r"^\| `(uncut_\w+)`", (ROOT / "docs/metrics.md").read_text(), re.M)
    assert sorted(documented) == sorted(re.findall(r"^# TYPE (uncut_\w+)", text, re.M))


@pytest.fixture
def scraped(serve, sink, cleanup, tmp_path):
    server = serve(**sink.options)
    config = read_yaml(DEPLOY / "prometheus/prometheus.yaml")
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [server.addresses["metrics"]]
    prometheus = Prometheus(cleanup, tmp_path, config)
    prometheus.wait_for("uncut_build_info")
    return server, prometheus


def test_every_query_runs_and_names_series_that_exist_from_start_up(scraped):
    _, prometheus = scraped
    queries = [rule["expr"] for rule in RULES.values()]
    queries += [target["expr"] for panel in PANELS for target in panel.get("targets", ())]
    for query in queries:
        query = re.sub(r"\$__\w+", "1m", query).replace("$namespace", ".*")
        prometheus.query(query)
        assert SELECTOR.search(query)
        for selector in SELECTOR.findall(query):
            assert prometheus.query(selector), selector


def test_a_lost_object_raises_its_alert(scraped, sink):
    server, prometheus = scraped
    server.post(traces(span()))
    [record] = sink.wait_for(1)
    [segment] = server.data_dir.glob("store/data/**/*.zst")
    segment.unlink()
    assert server.fetch(record.ref).status == 404
    firing = prometheus.wait_for('ALERTS{alertstate="firing"}')
    assert [alert["metric"]["alertname"] for alert in firing] == ["UncutArtifactMissing"]
