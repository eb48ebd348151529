"""Debian's Prometheus and promtool, on the program's own page and the files in deploy/monitoring."""

import json
import re
import signal
import subprocess
import time
import urllib.parse
from pathlib import Path

import pytest
import yaml

from harness import ROOT, Gauge, Process, binary, chat_request, chat_stream, free_port, get, wait_for

MONITORING = ROOT / "deploy/monitoring"
INTERVAL = 0.2


class Prometheus(Process):
    """The shipped configuration and rules, with another target and a quicker pace."""

    def __init__(self, folder: Path, admin_port: int, interval: float = INTERVAL) -> None:
        config = yaml.safe_load((MONITORING / "prometheus/prometheus.yml").read_text())
        config["global"] = dict.fromkeys(config["global"], f"{interval * 1000:.0f}ms")
        config["rule_files"] = [str(MONITORING / "prometheus" / name) for name in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{admin_port}"]}]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={self.address}"]
        super().__init__(["prometheus", *flags], cwd=folder)
        self.wait_until(lambda: self.value("up"), 60, "the first scrape")

    def api(self, path: str, **parameters: str) -> dict | list:
        """Empty where Prometheus refuses."""
        body = get(f"http://{self.address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
        return json.loads(body)["data"] if body else {}

    def values(self, query: str) -> list[float]:
        values = (sample["value"][1] for sample in self.api("query", query=query).get("result", []))
        return [float(value) for value in values if value != "NaN"]

    def value(self, query: str) -> float | None:
        return next(iter(self.values(query)), None)


def promtool(*arguments: object, page: str | None = None) -> None:
    done = subprocess.run(["promtool", *arguments], input=page, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_rules_pass_their_tests_and_every_alert_has_one():
    tests = MONITORING / "prometheus/rules.test.yml"
    promtool("check", "config", MONITORING / "prometheus/prometheus.yml")
    promtool("test", "rules", tests)
    alerts = re.findall(r"- alert: (\w+)", (MONITORING / "prometheus/alerts.rules.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", tests.read_text()))


def test_rules_and_panels_use_only_series_of_the_reference():
    listed = set(re.findall(r"streamgauge_\w+", (ROOT / "docs/metrics.md").read_text()))
    for path in [*MONITORING.glob("prometheus/*.rules.yml"), MONITORING / "grafana/streamgauge.json"]:
        used = re.findall(r"(?<!:)streamgauge_\w+", path.read_text())
        assert {re.sub("_(bucket|count)$", "", name) for name in used} <= listed, path.name


def run_task(gauge: Gauge, task: str, *verdicts: str) -> None:
    gauge.record(gauge.ask(chat_request(), headers={"x-task-id": task, "x-task-type": "first-seen"}))
    for verdict in verdicts:
        assert gauge.verdict(task, verdict).status == 200
        gauge.task(task, lambda found, verdict=verdict: found["settled"] and found["verdict"] == verdict)


def test_increase_keeps_first_increments_and_the_recorded_cost_is_the_reports(
    start_backend, start_gauge, cleanup, tmp_path
):
    backend = start_backend(chat_stream())
    by_token = f'[prices.m]\ninput = 100000\noutput = 0\n[backends.hosted]\nurl = "{backend.url}"\n'
    idle = f'[backends.spare]\nurl = "{backend.url}"\nhourly_usd = 3600\n'
    route = '[[routes]]\nmodel = "*"\nbackends = ["hosted"]\n'
    gauge = start_gauge(config=by_token + route)
    prometheus = cleanup.enter_context(Prometheus(tmp_path, gauge.admin_port))

    def reload(config: str) -> None:
        (gauge.folder / "streamgauge.toml").write_text(config)
        gauge.process.popen.send_signal(signal.SIGHUP)

    reload(by_token + idle + route)
    # Each of these labels is new to Prometheus, and most of their counters rise only once.
    run_task(gauge, "won", "success")
    run_task(gauge, "lost", "failure")
    run_task(gauge, "lost-after-all", "success", "failure")
    run_task(gauge, "won-after-all", "failure", "success")
    run_task(gauge, "won-too", "success")
    wait_for(lambda: (prometheus.value("sum(streamgauge_idle_cost_usd_total)") or 0) > 1, 30, "idle cost")
    reload(by_token + route)

    def agrees() -> bool:
        time.sleep(0.5)
        group = json.loads(gauge.run("report", "--format", "json"))["groups"][0]
        recorded = prometheus.value("job:streamgauge_cost_per_successful_task_usd:ratio1h")
        print(recorded, group["cost_per_successful_task_usd"], group["idle_cost_usd"])
        return recorded == pytest.approx(float(group["cost_per_successful_task_usd"]), rel=0.02)

    wait_for(agrees, 30, "the rule to agree with the report")
    for series, rise in [
        ('requests_total{model="m"}', 5),
        ('time_to_first_token_seconds_count{model="m"}', 5),
        ('cost_usd_total{task_type="first-seen"}', 5),
        ('tasks_total{task_type="first-seen"}', 5),
        ("task_revisions_total", 2),
    ]:
        query = f"sum(increase(streamgauge_{series}[1h]))"
        close = pytest.approx(rise, rel=0.08)
        wait_for(lambda query=query, close=close: prometheus.value(query) == close, 20, query)

    promtool("check", "metrics", page=gauge.get("/metrics"))
    assert not re.search("out.of.order|different value but same timestamp", prometheus.log())
    assert {rule["health"] for group in prometheus.api("rules")["groups"] for rule in group["rules"]} == {"ok"}


def test_every_grafana_query_has_data_under_demo_traffic(cleanup, tmp_path):
    port = free_port()
    listen = ["--listen", "127.0.0.1:0", "--admin-listen", f"127.0.0.1:{port}"]
    demo = cleanup.enter_context(Process([binary(), "demo", "--seconds", "120", *listen], cwd=tmp_path, env={}))
    demo.wait_until(lambda: get(f"http://127.0.0.1:{port}/readyz"), 20, "the demo to start")
    prometheus = cleanup.enter_context(Prometheus(tmp_path, port, interval=1))

    dashboard = json.loads((MONITORING / "grafana/streamgauge.json").read_text())
    variables = {"__rate_interval": "1m", "__range": "1h", "job": "streamgauge", "model": ".*", "backend": ".*"}

    def filled(query: str) -> str:
        return re.sub(r"\$(\w+)", lambda found: variables[found[1]], query)

    empty = [filled(target["expr"]) for panel in dashboard["panels"] for target in panel.get("targets", [])]
    for variable in dashboard["templating"]["list"][1:]:
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
        empty.append(f'count by ({label}) ({series}) and on ({label}) {{{label}=~".+"}}')
    assert len(empty) > 30
    deadline = time.monotonic() + 40
    while empty and time.monotonic() < deadline:
        time.sleep(0.5)
        empty = [query for query in empty if not prometheus.values(query)]
    assert empty == []
    promtool("check", "metrics", page=get(f"http://127.0.0.1:{port}/metrics"))
