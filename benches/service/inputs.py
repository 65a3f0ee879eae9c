"""Made-up inputs of any size."""

import math
import random
from datetime import UTC, datetime, timedelta
from typing import Any

from harness import REPOSITORY, Service

Json = dict[str, Any]
GPU_FIELDS = [
    *("DEV_POWER_USAGE", "DEV_TOTAL_ENERGY_CONSUMPTION", "DEV_GPU_UTIL", "DEV_FB_USED"),
    *("DEV_FB_FREE", "DEV_GPU_TEMP", "DEV_SM_CLOCK", "DEV_MEM_CLOCK"),
    *(f"DEV_OTHER_{number}" for number in range(15)),
]


def pipeline(name: str, stage_count: int = 2) -> Json:
    variants = [["gpunet-p0", "gpunet-d2"], ["bert-6l", "bert-large"]]
    stages = [
        {"name": f"s{at}", "variants": variants[at % 2], "switching": "in_place", "startup_s": 30}
        for at in range(stage_count)
    ]
    return {"name": name, "slo": {"latency_ms": 100 * stage_count}, "stages": stages}


def add_pipelines(service: Service, count: int) -> None:
    """The demo's catalog, and pipelines p1, p2 and so on that each have a decision."""
    service.command("apply", str(REPOSITORY / "examples/demo.yaml"))
    numbers = range(1, count + 1)
    service.send("POST", "/v1/apply", {"pipelines": [pipeline(f"p{at}") for at in numbers]})
    for at in numbers:
        service.send("POST", f"/v1/pipelines/p{at}/observations", {"rate_rps": 200 + at % 1000})


def add_history(service: Service, count: int) -> None:
    """A week of minutes for each pipeline: a daily swell, noise, and a job every hour."""
    draw, start = random.Random(0), (datetime.now(UTC) - timedelta(days=7)).isoformat()
    week = [
        (1 + 0.3 * math.sin(minute / 229) + (minute % 60 < 4)) * draw.uniform(0.95, 1.05)
        for minute in range(7 * 1440)
    ]
    for at in range(1, count + 1):
        rates = [round(share * (200 + at % 1000)) for share in week]
        body = {"start": start, "step_s": 60, "rates_rps": rates}
        service.send("POST", f"/v1/pipelines/p{at}/history", body)


def measurements(rows: int, seed: int = 0, sizes: int = 10) -> str:
    """CSV. Each profile has `sizes` rows, and each model five profiles."""
    draw = random.Random(seed)
    lines = ["model,hardware,batch,latency_ms"]
    for row in range(rows):
        profile, batch = row // sizes, 1 + row % sizes
        latency_ms = (3 + batch) * draw.uniform(0.98, 1.02)
        lines.append(f"m{profile // 5},h{profile % 5},{batch},{latency_ms:.4f}")
    return "\n".join(lines) + "\n"


def scrape(first_gpu: int, gpus: int, draw: random.Random) -> str:
    """What a dcgm-exporter with 23 fields says."""
    labels = [
        f'gpu="{gpu % 8}",UUID="GPU-{gpu:036}",device="nvidia{gpu % 8}",'
        f'modelName="NVIDIA H100 80GB HBM3",Hostname="node-{gpu // 8}"'
        for gpu in range(first_gpu, first_gpu + gpus)
    ]
    return "".join(
        f"DCGM_FI_{field}{{{label}}} {draw.randrange(100)}\n"
        for field in GPU_FIELDS
        for label in labels
    )


def operator_results(count: int) -> list[Json]:
    return [
        {
            "key": {"type": f"Op{at % 20}", "input_shapes": f"{at // 2 + 1},64"},
            "duration_us": at + 1,
        }
        for at in range(count)
    ]
