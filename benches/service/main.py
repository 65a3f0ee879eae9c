"""Benchmarks of the running service. They need DATABASE_URL, psql, pgbench, wrk and Linux."""

import argparse

import endpoints
import ingest
import load


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["throughput", "plans", "soak", "ingest", "telemetry", "endpoints"]
    parser.add_argument("benchmark", choices=names)
    parser.add_argument("--pipelines", type=int, default=2000)
    parser.add_argument("--minutes", type=int, default=20, help="of the soak and of telemetry")
    arguments = parser.parse_args()
    match arguments.benchmark:
        case "throughput":
            load.throughput(arguments.pipelines)
        case "plans":
            load.plans()
        case "soak":
            load.soak(arguments.pipelines, arguments.minutes)
        case "ingest":
            ingest.against_copy()
        case "telemetry":
            ingest.telemetry(arguments.minutes)
        case "endpoints":
            endpoints.compare()


if __name__ == "__main__":
    main()
