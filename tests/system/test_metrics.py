"""/metrics, as a real Prometheus reads it."""

import re
from contextlib import ExitStack
from pathlib import Path

from chart import CHART
from pipelines import Pipeline, target
from prometheus import Prometheus, scrape_job
from service import READ_TOKEN, TOKENS, StartService
from waiting import becomes

NAMES = ['say "hi"', "back\\slash\\n", 'x"} 1 # {a="', "team/größe"]


def test_prometheus_scrapes_with_a_token_whatever_the_names(
    start_service: StartService, cleanup: ExitStack, tmp_path: Path
) -> None:
    service = start_service(env=TOKENS)
    expected = {name: replicas for replicas, name in enumerate(NAMES, start=5)}
    for name, replicas in expected.items():
        pipeline = Pipeline(service, [target("large")], name)
        pipeline.observe(100)
        pipeline.pin(replicas=replicas)
    members = [{"name": name} for name in NAMES]
    service.put(
        "/v1/budgets/all", {"limits": {"max_cost_per_hour": 1000}, "pipelines": members}
    ).ok()
    jobs = [
        scrape_job("trimtab", service.url, authorization={"credentials": READ_TOKEN}),
        scrape_job("anonymous", service.url),
    ]
    prometheus = Prometheus(tmp_path, jobs)
    cleanup.callback(prometheus.stop)
    prometheus.wait_until_ready()

    def by(label: str, promql: str) -> dict[str, float]:
        return {each["metric"][label]: float(each["value"][1]) for each in prometheus.query(promql)}

    becomes(lambda: by("job", "up"), {"trimtab": 1, "anonymous": 0})
    assert by("pipeline", 'trimtab_target_replicas{stage="rank",deployment="large"}') == expected
    assert by("pipeline", 'trimtab_stage_replicas{stage="rank"}') == expected
    assert by("pipeline", 'trimtab_budget_used{budget="all",resource="cost_per_hour"}') == expected
    assert by("pipeline", "trimtab_cost_per_hour") == expected
    assert by("pipeline", "trimtab_rate_rps") == dict.fromkeys(NAMES, 100)
    becomes(lambda: "401" in by("status", "trimtab_http_requests_total"), True)

    alerted_on = set(re.findall(r"trimtab_\w+", (CHART / "files/alerts.yaml").read_text()))
    assert {name for name in alerted_on if prometheus.query(name)} == alerted_on
