from tests.deploy.charts import STORE, one, pod_template

GATEWAY = {**STORE, "gateway": {"enabled": True, "allowAnonymous": True}}


def masking_arguments(charts, **values):
    [container] = pod_template(one(charts.render(GATEWAY | values), "StatefulSet"))["spec"][
        "containers"
    ]
    return [argument for argument in container["args"] if argument.startswith("--redact")]


def test_masking_is_on_unless_it_is_turned_off(charts):
    assert masking_arguments(charts) == ["--redact=on"]
    assert masking_arguments(charts, redact=False) == ["--redact=off"]
    assert "no effect" in charts.refusal(GATEWAY | {"redact": False, "redactPatterns": ["a"]})


def test_patterns_arrive_as_written_once_kubernetes_has_expanded_them(charts):
    assert masking_arguments(charts, redactPatterns=[r'"a: \d{1,2}', r"\$(b)"])[1:] == [
        r'--redact-pattern="a: \d{1,2}',
        r"--redact-pattern=\$$(b)",
    ]
