"""Measurements against psql's \\copy, and telemetry against real time."""

import random
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import seconds, serve
from inputs import measurements, scrape

ROWS = 100_000
GPUS = 1000
GPUS_A_NODE = 8
KEPT_ROUNDS = 20


def against_copy() -> None:
    for sizes in (10, 100):
        ours_s, copy_s = [], []
        for seed in range(5):
            with serve() as service, tempfile.TemporaryDirectory() as folder:
                csv, file = measurements(ROWS, seed, sizes).encode(), Path(folder, "rows.csv")
                file.write_bytes(csv)
                service.sql("create table peer (model text, hardware text, batch int, ms float8)")
                copy_s.append(seconds(partial(service.sql, f"\\copy peer from {file} csv header")))
                ours_s.append(seconds(partial(service.send, "POST", "/v1/measurements", csv)))
        ours, copy = statistics.median(ours_s), statistics.median(copy_s)
        print(
            f"{ROWS} rows in {ROWS // sizes} profiles: {ours:.3f} s; \\copy {copy:.3f} s", end="; "
        )
        print(f"ratio {ours / copy:.1f}")


def telemetry(minutes: int) -> None:
    """Posts a round of all nodes each second, which is thirty times the exporters' own pace."""
    draw = random.Random(0)
    nodes = [scrape(first, GPUS_A_NODE, draw) for first in range(0, GPUS, GPUS_A_NODE)]
    with tempfile.NamedTemporaryFile("w") as settings:
        settings.write(f"posted: {{max_samples: {KEPT_ROUNDS}}}")
        settings.flush()
        with serve("--telemetry", settings.name) as service:
            rounds_s = []
            for second in range(1, 60 * minutes + 1):
                posts = (partial(service.send, "POST", "/v1/telemetry", node) for node in nodes)
                rounds_s.append(sum(map(seconds, posts)))
                time.sleep(max(0, 1 - rounds_s[-1]))
                if second % 30 == 0:
                    size = "select count(*), pg_total_relation_size('telemetry') / 1000000"
                    print(f"round {second}: rows|MB", service.sql(f"{size} from telemetry"))
            round_s = statistics.median(rounds_s)
            print(f"a round of {GPUS} GPUs: {round_s:.2f} s, {30 / round_s:.0f} times real time")
