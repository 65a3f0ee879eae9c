"""The guide and the profiler against a real MLServer."""

import json
import shutil
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

import pytest

from guide import GUIDE, yaml_under
from pipelines import Pipeline, target
from processes import Process, free_port, repeating, run
from prometheus import Prometheus
from service import BINARY, Service, StartService
from waiting import becomes, until
from web import Client, Json, Reply

INPUT = {"name": "x", "datatype": "FP32", "shape": [-1, 4]}
BATCH_ENV = "MLSERVER_MODEL_MAX_BATCH_SIZE"


class MlServer(Client):
    def __init__(self, folder: Path, cleanup: ExitStack, model: Json, **env: str) -> None:
        ports = {f"{kind}_port": free_port() for kind in ("http", "grpc", "metrics")}
        super().__init__(f"http://127.0.0.1:{ports['http_port']}")
        self.metrics = f"127.0.0.1:{ports['metrics_port']}"
        folder.mkdir()
        shutil.copy(Path(__file__).with_name("sleeper.py"), folder)
        settings = {"host": "127.0.0.1", "parallel_workers": 0, "metrics_dir": str(folder / "m")}
        (folder / "settings.json").write_text(json.dumps(settings | ports))
        model = {"name": "rank", "implementation": "sleeper.Sleeper", "inputs": [INPUT], **model}
        (folder / "model-settings.json").write_text(json.dumps(model))
        env["MLSERVER_ENVIRONMENTS_DIR"] = str(folder / "environments")
        process = Process(["mlserver", "start", folder], folder / "log", env)
        cleanup.callback(process.stop)

        def ready() -> bool:
            process.check_running()
            return self.get("/v2/models/rank/ready").status == 200

        until(ready)

    def infer(self, name: str) -> Reply:
        request = {"inputs": [{**INPUT, "shape": [1, 4], "data": [0, 0, 0, 0]}]}
        return self.post(f"/v2/models/{name}/infer", request)


def test_variants_under_one_name_take_any_request_and_the_recipe_counts_them_all(
    start_service: StartService, cleanup: ExitStack, tmp_path: Path
) -> None:
    name = yaml_under("Send requests to either variant")["metadata"]["name"]
    variants = [MlServer(tmp_path / each, cleanup, {"name": name}) for each in ("small", "large")]
    assert variants[0].infer("large").status == 404

    pods = [{"targets": [each.metrics for each in variants], "labels": {"namespace": "ml"}}]
    prometheus = Prometheus(tmp_path, [{"job_name": "rank", "static_configs": pods}])
    cleanup.callback(prometheus.stop)
    prometheus.wait_until_ready()
    service = start_service(env={"TRIMTAB_PROMETHEUS_URL": prometheus.url})
    queries = yaml_under("MLServer", query_range="4s")["queries"]
    pipeline = Pipeline(service, [target("large"), target("small")], queries=queries)
    in_turn = cycle(variants)

    def share_of_the_load() -> float:
        rate = service.get(f"{pipeline.path}/queries").json()["items"][0].get("value", 0)
        load = prometheus.query("sum(rate(model_infer_request_success_total[4s]))")
        return rate and float(rate / float(load[0]["value"][1]))

    with repeating(lambda: next(in_turn).infer(name).ok(), every_s=0.05):
        becomes(share_of_the_load, pytest.approx(1, rel=0.1))


@pytest.mark.parametrize(("in_the_file", "in_force"), [({}, 8), ({"max_batch_size": 2}, 2)])
def test_the_batch_variable_works_only_if_the_file_has_no_batch_size(
    in_the_file: Json, in_force: int, cleanup: ExitStack, tmp_path: Path
) -> None:
    server = MlServer(tmp_path / "model", cleanup, in_the_file, **{BATCH_ENV: "8"})
    assert server.infer("rank").json()["outputs"][0]["data"] == [in_force]
    assert f"`batch_env: {BATCH_ENV}`, and **take `max_batch_size` out" in GUIDE


@pytest.mark.parametrize("wait_s", [0, 0.05])
def test_the_profiler_stores_the_models_time_or_nothing(
    wait_s: float, service: Service, cleanup: ExitStack, tmp_path: Path
) -> None:
    server = MlServer(tmp_path / "model", cleanup, {"max_batch_size": 8, "max_batch_time": wait_s})
    options = f"--server {server.url} --model rank --hardware cpu --batches 1,4 --max-seconds 2"
    done = run(BINARY, "profile", "--url", service.url, *options.split())
    stored = service.get("/v1/measurements").json()["items"]
    if wait_s:
        assert (stored, "waits for batches to fill" in done.stderr) == ([], True)
    else:
        assert [each["latency_ms"] > 10 for each in stored] == [True, True], done.stderr
