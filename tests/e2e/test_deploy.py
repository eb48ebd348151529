"""The files in deploy/, as far as they can be checked without a container engine or a cluster."""

import base64
import json
import os
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml

from harness import ROOT, binary

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/streamgauge"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
IMAGE_VARIABLES = dict(pair.split("=") for pair in re.search(r"^ENV (.*)", DOCKERFILE, re.MULTILINE)[1].split())
PACKAGE = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]
FLUSH_SECONDS = 20


def run(*command, env=None, fails=False):
    variables = {"PATH": os.environ["PATH"], "HOME": str(Path.home())} | (env or {})
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True)
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stdout + (done.stderr if fails else "")


def check(config, env):
    """Gives its drain time in seconds."""
    assert "is valid" in run(binary(), "check", "--config", config, env=env)
    return seconds(tomllib.loads(Path(config).read_text())["drain_timeout"])


def seconds(duration):
    return sum(int(number) * {"m": 60, "s": 1}[unit] for number, unit in re.findall(r"(\d+)([ms])", duration))


def render(*flags):
    documents = yaml.safe_load_all(run("helm", "template", "test", CHART, *flags))
    return {
        (item["kind"], item["metadata"]["name"].removeprefix("test-streamgauge")): item for item in documents if item
    }


@pytest.fixture(scope="module")
def services():
    secrets = dict.fromkeys(["POSTGRES_PASSWORD", "STREAMGAUGE_ADMIN_TOKEN", "GRAFANA_PASSWORD"], "secret")
    command = ["docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json"]
    return json.loads(run(*command, env=secrets))["services"]


def mounts(service):
    return {mount["target"]: Path(mount["source"]) for mount in service.get("volumes", []) if mount["type"] == "bind"}


def test_the_image_is_built_from_what_is_there_and_is_not_root():
    sources = [
        name for line in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.MULTILINE) for name in line.split()
    ]
    let_in = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    assert sources == let_in and all((ROOT / name).exists() for name in sources)
    assert f"FROM rust:{PACKAGE['rust-version']}-" in DOCKERFILE
    assert re.findall(r"^USER (\d+)", DOCKERFILE, re.MULTILINE) == ["65532"]


def test_compose_has_two_replicas_whose_settings_load(services):
    replicas = [service for service in services.values() if service["image"] == f"streamgauge:{PACKAGE['version']}"]
    assert len(replicas) == 2
    for replica in replicas:
        env = IMAGE_VARIABLES | replica["environment"]
        drain = check(mounts(replica)[env["STREAMGAUGE_CONFIG"]], env)
        assert seconds(replica["stop_grace_period"]) >= drain + FLUSH_SECONDS
    assert {"postgres", "prometheus", "grafana", "collector"} < services.keys()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}


def test_compose_mounts_the_monitoring_files(services, tmp_path):
    assert [path for service in services.values() for path in mounts(service).values() if not path.exists()] == []
    assert list(mounts(services["grafana"])["/etc/grafana/dashboards"].glob("*.json"))

    paths = mounts(services["prometheus"]) | {"/run/secrets/admin_token": ROOT / "LICENSE"}
    config = paths["/etc/prometheus/prometheus.yml"].read_text()
    for target, source in paths.items():
        config = config.replace(target, str(source))
    (tmp_path / "prometheus.yml").write_text(config)
    assert re.search(r"[1-9]\d* rules found", run("promtool", "check", "config", tmp_path / "prometheus.yml"))


@pytest.mark.parametrize(
    "values",
    [
        {},
        {
            "replicas": 3,
            "postgres": True,
            "drainSeconds": 900,
            "persistence": {"enabled": False},
            "config": '[backends.a]\nurl = "https://api.openai.com"\napi_key_env = "KEY"\n[tenants.t]\nkey_env = "T"',
            "secrets": {"STREAMGAUGE_LEDGER": "postgres://u:p@db/ledger", "KEY": "k", "T": 12},
        },
    ],
)
def test_the_charts_settings_load(values, tmp_path):
    (tmp_path / "values.yaml").write_text(yaml.dump(values))
    run("helm", "lint", "--strict", CHART, "--values", tmp_path / "values.yaml")
    objects = render("--values", tmp_path / "values.yaml")
    (tmp_path / "streamgauge.toml").write_text(objects["ConfigMap", ""]["data"]["streamgauge.toml"])
    secrets = {name: base64.b64decode(value).decode() for name, value in objects["Secret", ""]["data"].items()}
    drain = check(tmp_path / "streamgauge.toml", IMAGE_VARIABLES | secrets)

    pod = objects["StatefulSet", ""]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert container["image"] == f"streamgauge:{PACKAGE['version']}"
    assert (
        pod["terminationGracePeriodSeconds"]
        >= container["lifecycle"]["preStop"]["sleep"]["seconds"] + drain + FLUSH_SECONDS
    )
    assert [container[f"{probe}Probe"]["httpGet"]["path"] for probe in ("liveness", "readiness")] == [
        "/healthz",
        "/readyz",
    ]


def test_the_charts_objects_find_each_other():
    objects = render("--set", "ingress.enabled=true,serviceMonitor.enabled=true,existingSecret=ours")
    pod = objects["StatefulSet", ""]["spec"]["template"]
    selectors = [objects["Service", name]["spec"]["selector"] for name in ("", "-admin")]
    for selector in [*selectors, objects["PodDisruptionBudget", ""]["spec"]["selector"]["matchLabels"]]:
        assert selector and selector.items() <= pod["metadata"]["labels"].items()

    monitor = objects["ServiceMonitor", ""]["spec"]
    wanted = monitor["selector"]["matchLabels"].items()
    scraped = [name for name in ("", "-admin") if wanted <= objects["Service", name]["metadata"]["labels"].items()]
    assert scraped == ["-admin"]
    assert monitor["endpoints"][0]["authorization"]["credentials"]["name"] == "ours"
    assert pod["spec"]["containers"][0]["envFrom"] == [{"secretRef": {"name": "ours"}}]
    assert ("Secret", "") not in objects

    ingress = objects["Ingress", ""]
    assert ingress["metadata"]["annotations"]["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    (path,) = ingress["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"] == {"name": "test-streamgauge", "port": {"name": "proxy"}}


def test_the_gateway_route_leads_to_the_proxy_and_needs_a_gateway():
    objects = render("--set", "httpRoute.enabled=true,httpRoute.parentRefs[0].name=public,service.port=80")
    service, route = objects["Service", ""], objects["HTTPRoute", ""]["spec"]
    backend = {"name": service["metadata"]["name"], "port": service["spec"]["ports"][0]["port"]}
    assert route == {
        "parentRefs": [{"name": "public"}],
        "rules": [{"backendRefs": [backend], "timeouts": {"request": "1h"}}],
    }
    assert "parentRefs" in run("helm", "template", CHART, "--set", "httpRoute.enabled=true", fails=True)


def test_the_chart_warns_of_an_outage_only_for_one_replica():
    install = ["helm", "install", "test", CHART, "--dry-run=client"]
    assert "every upgrade is an outage" in run(*install)
    assert "outage" not in run(*install, "--set", "replicas=2,postgres=true,existingSecret=ours")


def test_the_chart_refuses_replicas_without_a_shared_ledger():
    assert "cannot share a SQLite ledger" in run("helm", "template", CHART, "--set", "replicas=2", fails=True)
    assert "STREAMGAUGE_LEDGER" in run("helm", "template", CHART, "--set", "postgres=true", fails=True)


def test_the_systemd_unit_is_valid_and_outlasts_the_drain(tmp_path):
    unit = (DEPLOY / "systemd/streamgauge.service").read_text()
    stop_timeout = int(re.search(r"^TimeoutStopSec=(\d+)", unit, re.MULTILINE)[1])
    assert stop_timeout >= check(DEPLOY / "systemd/streamgauge.toml", {}) + FLUSH_SECONDS
    (tmp_path / "streamgauge.service").write_text(unit.replace("/usr/local/bin/streamgauge", str(binary())))
    run("systemd-analyze", "verify", "--recursive-errors=no", tmp_path / "streamgauge.service")
