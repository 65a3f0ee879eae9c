"""The Helm chart and its alerts."""

import json
import re
from pathlib import Path

import pytest
import yaml

from chart import CHART, REQUIRED, container_of, find, render
from cluster import Cluster
from namespace import Namespace
from processes import REPOSITORY, output, run
from prometheus import Exporter
from service import READ_TOKEN, StartService
from waiting import until
from web import Client, Json

ALERTS = CHART / "files/alerts.yaml"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
EVERYTHING: Json = {
    "image": {**REQUIRED["image"], "tag": 1234, "pullSecrets": ["registry"]},
    "prometheus": {"secret": "prometheus", "urlKey": "url", "tokenKey": "token"},
    "telemetry": {"groups": [{"name": "gpus", "exporters": ["http://127.0.0.1:9400/metrics"]}]},
    "caBundle": {"configMap": "authorities"},
    "env": [{"name": "TRIMTAB_STALE_LIMIT_S", "value": "600"}],
    "podAnnotations": {"team": "ml"},
    "nodeSelector": {"pool": "system"},
    "tolerations": [{"key": "system", "operator": "Exists"}],
    "priorityClassName": "system-cluster-critical",
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "prometheusRule": {"enabled": True, "labels": {"release": "monitoring"}},
    "operator": {"enabled": True, "namespaces": ["default", "kube-public"]},
}
both_extremes = pytest.mark.parametrize("values", [{}, EVERYTHING], ids=["defaults", "everything"])


@both_extremes
def test_the_chart_lints(values: Json) -> None:
    report = output(
        "helm", "lint", "--strict", "--values=-", CHART, stdin=json.dumps(REQUIRED | values)
    )
    assert "0 chart(s) failed" in report


@both_extremes
def test_a_restricted_namespace_admits_the_chart_and_its_pods(
    cluster: Cluster, values: Json
) -> None:
    namespace = Namespace(cluster, RESTRICTED)
    # The Prometheus Operator's kinds are not installed here.
    objects = [
        each for each in render(namespace.name, values) if "coreos" not in each["apiVersion"]
    ]
    dry_run = ("apply", "--dry-run=server", "--validate=strict", "-f-")
    accepted = cluster.kubectl(*dry_run, stdin=yaml.safe_dump_all(objects))
    assert accepted.count("(server dry run)") == len(objects)

    # The level is enforced on pods, not on the Deployments that make them.
    for account in (each for each in objects if each["kind"] == "ServiceAccount"):
        cluster.apply(account)
    pods = namespace.path("v1", "pods?dryRun=All")
    for deployment in (each for each in objects if each["kind"] == "Deployment"):
        pod = {"metadata": {"name": "pod"}, "spec": deployment["spec"]["template"]["spec"]}
        cluster.post(pods, pod).ok()
        del pod["spec"]["securityContext"]
        assert "violates PodSecurity" in cluster.post(pods, pod).text


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"image": {"repository": ""}}, "image.repository"),
        ({"replicaCount": 3}, "replicaCount"),
        ({"operator": {"enabled": True}}, "operator.namespaces"),
        ({"prometheus": {"url": "https://user:password@prometheus"}}, "prometheus.urlKey"),
        ({"prometheus": {"tokenKey": "token"}}, "prometheus.secret"),
    ],
)
def test_wrong_values_are_refused_by_name(values: Json, message: str) -> None:
    done = run("helm", "template", "--values=-", CHART, stdin=json.dumps(REQUIRED | values))
    assert done.returncode != 0
    assert message in done.stderr


def test_the_chart_makes_no_secret_and_nothing_cluster_wide() -> None:
    objects = render("trimtab", EVERYTHING)
    assert all(each["kind"] != "Secret" and each["metadata"]["namespace"] for each in objects)


def test_the_service_takes_the_charts_settings(start_service: StartService, tmp_path: Path) -> None:
    container = container_of(find(render("trimtab", {}), "Deployment"))
    env = {each["name"]: each["value"] for each in container["env"] if "value" in each}
    del env["TRIMTAB_LISTEN"]
    # A folder stands in for the mounted Secret.
    [mount] = [each for each in container["volumeMounts"] if each["name"] == "tokens"]
    env = {name: value.replace(mount["mountPath"], str(tmp_path)) for name, value in env.items()}
    (tmp_path / "read").write_text(f"{READ_TOKEN}\n")
    service = start_service(env=env)

    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert service.get(container[probe]["httpGet"]["path"]).status == 200
    assert service.get("/metrics").status == 401
    assert Client(service.url, READ_TOKEN).get("/metrics").status == 200


def test_the_service_scrapes_the_charts_telemetry_groups(
    start_service: StartService, exporter: Exporter, tmp_path: Path
) -> None:
    groups = [{"name": "gpus", "exporters": [f"{exporter.url}/metrics"], "interval_s": 1}]
    objects = render("trimtab", {"telemetry": {"groups": groups}})
    file = tmp_path / "telemetry.yaml"
    file.write_text(find(objects, "ConfigMap", "trimtab-telemetry")["data"][file.name])
    unscraped = exporter.counted_at
    start_service(env={"TRIMTAB_TELEMETRY": str(file)})
    assert until(lambda: exporter.counted_at > unscraped)


def test_the_prometheus_rule_is_the_rules_file() -> None:
    rule = find(render("trimtab", EVERYTHING), "PrometheusRule")
    assert rule["spec"] == yaml.safe_load(ALERTS.read_text())


def test_the_alerts_fire_when_they_should() -> None:
    assert "SUCCESS" in output("promtool", "check", "rules", ALERTS)
    assert "SUCCESS" in output("promtool", "test", "rules", Path(__file__).with_name("alerts.yaml"))


def test_the_runbook_has_a_section_for_each_alert() -> None:
    alerts = re.findall(r"alert: (\w+)", ALERTS.read_text())
    runbook = (REPOSITORY / "docs/runbook.md").read_text()
    assert re.findall(r"^## (Trimtab\w+)", runbook, re.MULTILINE) == alerts
