"""A pipeline's history, filled from a real Prometheus."""

import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

from pipelines import Pipeline, target
from prometheus import Prometheus
from service import StartService
from waiting import stays, until
from web import Json

HOURS = 30


def write_past(folder: Path) -> None:
    """100 requests a second, an hourly job that is due now, and three hours with no scrape."""
    now, total, lines = int(time.time()), 0, []
    for age_s in range(HOURS * 3600, 0, -30):
        total += 30 * (900 if -age_s % 3600 < 300 else 100)
        if not 10 * 3600 < age_s < 13 * 3600:
            lines.append(f"requests_total {total} {now - age_s}")
    samples = folder / "past.txt"
    samples.write_text("\n".join([*lines, "# EOF", ""]))
    command = ["promtool", "tsdb", "create-blocks-from", "openmetrics", samples, folder / "tsdb"]
    subprocess.run(command, check=True, capture_output=True)


def test_the_first_queries_bring_the_past_with_its_gaps_and_only_once(
    start_service: StartService, cleanup: ExitStack, tmp_path: Path
) -> None:
    write_past(tmp_path)
    prometheus = Prometheus(tmp_path, [])
    cleanup.callback(prometheus.stop)
    prometheus.wait_until_ready()
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    queries = {"rate": "sum(rate(requests_total[70s]))", "rate_kind": "offered", "window_s": 70}
    pipeline = Pipeline(service, [target("large")], queries=queries)
    path = f"{pipeline.path}/history"

    def hours_known() -> int:
        points: list[Json] = service.get(f"{path}?step_s=3600").json()["items"]
        return round(sum(point["duration_s"] for point in points) / 3600)

    until(hours_known, lambda hours: hours == HOURS - 3)

    def planned_rps() -> float:
        pipeline.observe(100)
        return float(pipeline.decision()["planned_rps"])

    until(planned_rps, lambda rate_rps: rate_rps > 800)

    service.delete(path).ok()
    service.stop()
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    service.put(pipeline.path, service.get(pipeline.path).json()).ok()
    stays(hours_known, 0, time.monotonic, more=3)
    service.post(f"{path}?from=prometheus&days=0.25", "").ok()
    assert hours_known() == 6
