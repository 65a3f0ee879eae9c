"""Many pipelines: reads against /healthz, observations against pgbench, and memory over time."""

import re
import statistics
import time

from harness import CLIENTS, Service, output, seconds, serve
from inputs import add_history, add_pipelines, pipeline

RUN_S = 10
# Both kinds of read build each request anew, so that the client costs the same.
READ = 'request = function() return wrk.format("GET", string.format("{}", math.random({}))) end'
# The pipelines take turns. Each has a rate of its own, which swings by 30% in five minutes.
OBSERVE = """
local turn = 0
request = function()
  turn = turn % {count} + 1
  local rate = (200 + turn % 1000) * (1 + 0.3 * math.sin(os.time() / 48 + turn))
  local body = string.format('{{"rate_rps": %f, "window_s": 2}}', rate + 20 * math.random())
  return wrk.format("POST", "/v1/pipelines/p" .. turn .. "/observations", nil, body)
end
"""


def reads(service: Service, path: str, count: int, duration_s: int = RUN_S) -> float:
    return service.per_second(READ.format(path, count), duration_s)


def updates_per_second(service: Service, count: int) -> float:
    service.sql(f"create table peer as select generate_series(1, {count}) as id, 0 as value")
    service.sql("alter table peer add primary key (id); analyze peer")
    script = f"\\set id random(1, {count})\nupdate peer set value = value + 1 where id = :id;\n"
    options = ["-n", "-M", "prepared", "-c", str(CLIENTS), "-T", str(RUN_S), "-f", "-"]
    report = output("pgbench", *options, service.database, stdin=script)
    return float(re.findall(r"tps = (\S+)", report)[0])


def compare(service: Service, count: int) -> None:
    observations = service.per_second(OBSERVE.format(count=count), 2 * RUN_S)
    updates = updates_per_second(service, count)
    print(f"observations: {observations:.0f}/s; pgbench: {updates:.0f}/s", end="; ")
    print(f"ratio {observations / updates:.2f}")
    health = reads(service, "/healthz?unused=%d", count)
    replicas = reads(service, "/v1/pipelines/p%d/stages/s1/replicas", count)
    print(f"replicas: {replicas:.0f}/s; /healthz: {health:.0f}/s; ratio {replicas / health:.2f}")
    state_bytes = service.sql("select avg(length(state))::int from controllers")
    print(f"memory: {service.resident_mb():.0f} MB; a stored state: {state_bytes} bytes")


def throughput(count: int) -> None:
    with serve() as service:
        add_pipelines(service, count)
        upload_s = seconds(lambda: add_history(service, count))
        print(f"{count} pipelines; a week of history takes {1000 * upload_s / count:.0f} ms each")
        compare(service, count)
        before_s = service.cpu_seconds()
        time.sleep(RUN_S)
        print(f"with no traffic: {(service.cpu_seconds() - before_s) / RUN_S:.0%} of a core")


def plans() -> None:
    with serve() as service:
        add_pipelines(service, 0)
        service.send("PUT", "/v1/pipelines/p", pipeline("p", 3))
        # No rate comes twice.
        script = 'request = function() return wrk.format("GET", "{}" .. 2900 * math.random()) end'
        health = service.per_second(script.format("/healthz?unused="), RUN_S)
        solved = service.per_second(script.format("/v1/pipelines/p/plan?rate_rps="), RUN_S)
        print(f"plans: {solved:.0f}/s; /healthz: {health:.0f}/s; ratio {solved / health:.2f}")


def soak(count: int, minutes: int) -> None:
    """Each pipeline reports about every 2 s, with reads and a scrape of /metrics in between."""
    paced = OBSERVE.format(count=count) + f"delay = function() return {2000 * CLIENTS // count} end"
    with serve() as service:
        add_pipelines(service, count)
        add_history(service, count)
        sizes_mb = []
        for minute in range(1, minutes + 1):
            rate = service.per_second(paced, 59)
            reads(service, "/v1/pipelines/p%d/stages/s1/replicas", count, 1)
            service.send("GET", "/metrics")
            sizes_mb.append(service.resident_mb())
            stored_mb = int(service.sql("select pg_total_relation_size('controllers')")) / 1e6
            print(
                f"minute {minute}: {rate:.0f}/s, {sizes_mb[-1]:.0f} MB, states {stored_mb:.0f} MB"
            )
        quarter = max(1, minutes // 4)
        means = [statistics.mean(sizes_mb[at : at + quarter]) for at in range(0, minutes, quarter)]
        print("memory by quarter:", ", ".join(f"{mean:.0f} MB" for mean in means))
        compare(service, count)
