"""Every endpoint and command, on the usual size of input and on ten times that."""

import random
import statistics
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from harness import REPOSITORY, Service, seconds, serve
from inputs import add_pipelines, measurements, operator_results, pipeline, scrape

Request = tuple[str, str, object]
REPEATS = 5


def repeated(name: str, rows: int) -> str:
    header, *lines = (REPOSITORY / "tests/files" / name).read_text().strip().splitlines()
    return "\n".join([header, *lines * (rows // len(lines))])


def uploads(scale: int) -> list[Request]:
    rows, dry = 1000 * scale, "/v1/measurements?dry_run=true"
    prices = "".join(f"\nh{at},1" for at in range(rows // 2))
    logs = "".join(f"\n2026/01/01 00:00:{at / 1000:06.3f}, G, 70 W" for at in range(rows))
    return [
        ("POST", dry, measurements(10 * rows, seed=1)),
        ("POST", f"{dry}&model=m&hardware=h&batch=4", repeated("perf_analyzer.csv", rows)),
        ("POST", f"{dry}&hardware=h", repeated("model_analyzer_inference.csv", rows)),
        ("POST", f"{dry}&format=splitwise", repeated("splitwise.csv", rows)),
        ("POST", "/v1/hardware?dry_run=true", f"hardware,cost_per_hour{prices}"),
        ("POST", "/v1/models?dry_run=true", f"model,accuracy{prices}"),
        ("POST", "/v1/apply?dry_run=true", {"pipelines": [pipeline(f"n{n}") for n in range(rows)]}),
        ("POST", "/v1/operators?hardware=h", operator_results(rows)),
        ("POST", "/v1/operators?hardware=a&dry_run=true", repeated("ascend.csv", rows)),
        ("POST", "/v1/operators?dry_run=true", repeated("autotvm.log", rows)),
        ("POST", "/v1/telemetry", scrape(0, 100 * scale, random.Random(0))),
        ("POST", "/v1/telemetry?host=h", f"timestamp, uuid, power.draw [W]{logs}"),
    ]


def questions(scale: int) -> list[Request]:
    keys = [{"type": f"Op{at % 20}", "input_shapes": f"{at},32"} for at in range(1, 100 * scale)]
    grid = {"models": [f"m{at}" for at in range(20 * scale)], "hardware": ["h0", "h9"]}
    pin = {"model": "gpunet-d2", "hardware": "v100", "batch": 16, "replicas": 2}
    simulation = {"rate_rps": 600, "method": "simulation", "requests": 100_000 * scale}
    calls = [{"key": key, "count": 2} for key in keys]
    return [
        ("POST", "/v1/measurements/gaps", {**grid, "batches": list(range(1, 33))}),
        ("POST", "/v1/operators/lookups?hardware=h", {"operators": keys}),
        ("POST", "/v1/operators/estimates?hardware=h", {"operators": calls}),
        ("POST", "/v1/pipelines/long/plan", {"rate_rps": 600, "explain": True}),
        (
            "POST",
            "/v1/pipelines/one/evaluations",
            {**simulation, "stages": [{"name": "s0", **pin}]},
        ),
        ("POST", "/v1/pipelines/p1/replays", {"step_s": 60, "rates_rps": [300, 600] * 5 * scale}),
        ("POST", "/v1/pipelines/long/observations", {"rate_rps": 600}),
        (
            "PUT",
            "/v1/pipelines/p1/override",
            {"ttl_s": 60, "stages": [{"name": "s0", "replicas": 3}]},
        ),
    ]


READS = """
    /v1/pipelines /v1/pipelines/p1 /v1/pipelines/long/plan?rate_rps=600
    /v1/pipelines/long/frontier?rate_rps=600 /v1/pipelines/long/breakpoints?to_rps=1000
    /v1/pipelines/p1/decision /v1/pipelines/p1/decisions /v1/pipelines/p1/stages/s0/replicas
    /v1/pipelines/demo-live/keda?url=http://trimtab /v1/hardware /v1/models /v1/models/m1/profiles
    /v1/measurements /v1/measurements?hardware=t4 /v1/measurements?history=true
    /v1/measurements?history=true&failed=true /v1/uploads /v1/operators /v1/operators?type=Op1
    /v1/operators/results /v1/telemetry?gpu=G /v1/telemetry/latest /v1/telemetry/feed
    /v1/telemetry/summary?gpus=G /v1/export /metrics /openapi.json / /ui/models /ui/models/m1
    /ui/pipelines/long /ui/pipelines/p1/replay
""".split()


def write_and_delete(service: Service, path: str, body: object) -> None:
    service.send("PUT", path, body)
    service.send("DELETE", path)


def jobs(service: Service, scale: int, folder: Path) -> dict[str, Callable[[], object]]:
    requests = [*uploads(scale), *questions(scale), *(("GET", path, None) for path in READS)]
    found: dict[str, Callable[[], object]] = {
        f"{request[0]} {request[1]}": partial(service.send, *request) for request in requests
    }
    for path, body in ("/v1/pipelines/new", pipeline("new")), ("/v1/models/new", {}):
        found[f"PUT and DELETE {path}"] = partial(write_and_delete, service, path, body)
    file = folder / "rows.csv"
    file.write_text(measurements(10_000 * scale, seed=2))
    found["trimtab apply"] = partial(service.command, "apply", "--dry-run", str(file))
    found["trimtab export"] = partial(service.command, "export", str(folder / "backup"))
    return found


def times_ms(scale: int) -> dict[str, float]:
    with serve() as service, tempfile.TemporaryDirectory() as name:
        add_pipelines(service, 200 * scale)
        service.send("PUT", "/v1/pipelines/one", pipeline("one", 1))
        service.send("PUT", "/v1/pipelines/long", pipeline("long", 2 * scale))
        service.send("POST", "/v1/measurements", measurements(10_000 * scale))
        times = {
            label: 1000 * statistics.median(seconds(job) for _ in range(REPEATS))
            for label, job in jobs(service, scale, Path(name)).items()
        }
        with serve() as empty:
            times["trimtab import"] = 1000 * seconds(
                lambda: empty.command("import", f"{name}/backup")
            )
        return times


def compare() -> None:
    usual, large = times_ms(1), times_ms(10)
    print(f"{'usual, ms':>10} {'10x, ms':>10} {'growth':>7}")
    for label, usual_ms in usual.items():
        print(f"{usual_ms:10.1f} {large[label]:10.1f} {large[label] / usual_ms:7.1f}  {label}")
