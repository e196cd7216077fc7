"""The dashboard, the alerts and the autoscaler's query, against a real Prometheus."""

import json
import math
import os
import re
import shutil
import urllib.parse

import pytest
import yaml
from harness import ROOT, Process, free_port, http_get, make_certificate, run

FILES = ROOT / "deploy/helm/canopy/files"
ALERT_TESTS = ROOT / "tests/deploy/alerts_test.yaml"
ALERTS = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((FILES / "dashboard.json").read_text())

needs_promtool = pytest.mark.skipif(
    not shutil.which("promtool") and not os.environ.get("CI"), reason="promtool is not on PATH"
)


def expand(query):
    """What Grafana would send with every variable at All."""
    query = re.sub(r"\$__(rate_interval|range)", "1m", query)
    return re.sub(r"\$(namespace|job|instance)", ".*", query)


def queries():
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            yield expand(target["expr"])
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]):
            yield f"count by ({match[2]}) ({expand(match[1])})"
    for alert in ALERTS:
        # A healthy server has had no failed call, so those selectors lose their codes.
        for selector in re.findall(r"\w+\{.*?\}", alert["expr"]):
            yield re.sub(r', code=~".*?"', "", selector)
    adapter = yaml.safe_load((ROOT / "deploy/helm/prometheus-adapter-values.yaml").read_text())
    (rule,) = adapter["rules"]["custom"]
    yield rule["seriesQuery"]
    fields = {
        "Series": rule["seriesQuery"].partition("{")[0],
        "LabelMatchers": 'namespace="signing",pod=~"canopy-0"',
        "GroupBy": "pod",
    }
    yield re.sub(r"<<\.(\w+)>>", lambda match: fields[match[1]], rule["metricsQuery"])


def test_every_query_returns_data_from_a_loaded_server(data, start_server, tmp_path):
    certificate, key = make_certificate(tmp_path / "tls")
    server = start_server("--tls-cert", certificate, "--tls-key", key)
    target = {
        "targets": [server.metrics_address],
        "labels": {"namespace": "signing", "pod": "canopy-0"},
    }
    config = tmp_path / "prometheus.yml"
    job = {"job_name": "canopy", "scrape_interval": "1s", "static_configs": [target]}
    config.write_text(yaml.dump({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", f"--config.file={config}", f"--web.listen-address={address}"]

    def has_data(query):
        reply = http_get(f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}")
        return any(math.isfinite(float(s["value"][1])) for s in json.loads(reply)["data"]["result"])

    with Process(command, tmp_path / "prometheus.log", cwd=tmp_path) as prometheus:
        prometheus.wait_for(lambda: has_data("up == 1"), "the first scrape")
        connection = ["--server", server.address, "--data", data, "--ca", certificate]
        for rpc in ["sign", "verify"]:
            run("canopy-load", *connection, "--rpc", rpc, "--concurrency=8", "--duration=2s")
        assert run("canopy", "pubkey", *connection, "--key=missing", check=False).returncode != 0
        for query in queries():
            prometheus.wait_for(lambda query=query: has_data(query), query)


@needs_promtool
def test_promtool_accepts_the_metrics(data, server):
    run(
        "canopy-load",
        "--server",
        server.address,
        "--data",
        data,
        "--concurrency=2",
        "--duration=1s",
    )
    run("promtool", "check", "metrics", input=server.metrics_text())


@needs_promtool
def test_alerts_fire_when_they_should():
    run("promtool", "test", "rules", ALERT_TESTS)


@pytest.mark.parametrize("alert", ALERTS, ids=lambda alert: alert["alert"])
def test_an_alert_has_a_unit_test_and_says_what_to_do(alert):
    assert f'alertname="{alert["alert"]}"' in ALERT_TESTS.read_text()
    assert len(alert["annotations"]["description"].splitlines()) >= 2
