"""The Helm chart and its alerts."""

import json
import re
import shutil
import ssl
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from chart import CHART, REQUIRED, container_of, find, render
from cluster import Cluster
from namespace import Namespace
from pipelines import Pipeline, target
from postgres import own_postgres
from processes import REPOSITORY, output, run
from prometheus import Exporter, Prometheus
from service import READ_TOKEN, StartService
from waiting import until
from web import Client, Json, Relay, Reply, Request, Server

ALERTS = CHART / "files/alerts.yaml"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
EVERYTHING: Json = {
    "image": {**REQUIRED["image"], "tag": 1234, "pullSecrets": ["registry"]},
    "prometheus": {
        "secret": "prometheus",
        "urlKey": "url",
        "tokenKey": "token",
        "headers": {"A": "b"},
    },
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


def env_of(values: Json) -> dict[str, str]:
    container = container_of(find(render("trimtab", values), "Deployment"))
    return {each["name"]: each["value"] for each in container["env"] if "value" in each}


def test_the_charts_headers_reach_prometheus(
    start_service: StartService, prometheus: Prometheus, cleanup: ExitStack
) -> None:
    relay = Relay(prometheus.url)
    cleanup.callback(relay.stop)
    headers = {"X-Scope-OrgID": "team-a|team-b", "X-Note": 'a: "b" #c'}
    env = env_of({"prometheus": {"url": relay.url, "headers": headers}})
    service = start_service(env={name: env[name] for name in env if "PROMETHEUS" in name})
    Pipeline(service, [target("large")], queries={"rate": "up", "rate_kind": "offered"})
    request = until(lambda: relay.requests)[0]
    assert {name: request.headers[name] for name in headers} == headers


def test_the_ca_bundle_adds_to_the_systems_roots(
    start_service: StartService, cleanup: ExitStack, tmp_path: Path
) -> None:
    """Postgres has a private authority, and Prometheus one that stands for a public one."""
    postgres, public = (cleanup.enter_context(own_postgres(tls=True)) for _ in range(2))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(public.folder / "server.crt", public.folder / "server.key")
    reply = (REPOSITORY / "tests/files/prometheus.json").read_text()
    asked: list[Request] = []

    def answer(request: Request) -> Reply:
        asked.append(request)
        return Reply(200, reply)

    store = Server(answer, tls)
    cleanup.callback(store.stop)

    # The container's files, below a folder of ours.
    files = {"etc/trimtab/ca/ca.crt": postgres, "etc/ssl/certs/ca-certificates.crt": public}
    for path, owner in files.items():
        (tmp_path / path).parent.mkdir(parents=True)
        shutil.copy(owner.authority, tmp_path / path)
    env = env_of({"caBundle": {"configMap": "authorities"}})
    env = {name: f"{tmp_path}{path}" for name, path in env.items() if name.startswith("SSL_")}
    env["DATABASE_URL"] = f"{postgres.url.replace('127.0.0.1', 'localhost')}?sslmode=verify-full"
    env["TRIMTAB_PROMETHEUS_URL"] = f"https://localhost:{store.port}"
    service = start_service(env=env)
    Pipeline(service, [target("large")], queries={"rate": "up", "rate_kind": "offered"})
    outcomes = service.get("/v1/pipelines/search/queries").json()
    assert asked, outcomes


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
