#!/usr/bin/env bash
# Plans over HTTP against /healthz, in the same run. Needs wrk, and `trimtab serve --demo` running.
# Usage: benches/throughput.sh [PIPELINE [URL]]
set -euo pipefail
pipeline=${1:-three-stages}
url=${2:-http://127.0.0.1:8080}

if [ $# -eq 0 ]; then
  curl -sSf -o /dev/null -X PUT "$url/v1/pipelines/$pipeline" -d '{"slo": {"latency_ms": 200}, "stages": [
    {"name": "classify", "variants": ["gpunet-p0", "gpunet-d2"]},
    {"name": "rank", "variants": ["bert-6l", "bert-large"]},
    {"name": "answer", "variants": ["bert-6l", "bert-large"]}]}'
fi

script=$(mktemp)
trap 'rm "$script"' EXIT
# Both runs build each request anew, so the client costs the same; no rate comes twice.
echo 'request = function() return wrk.format(nil, wrk.path .. (100 + 2900 * math.random())) end' >"$script"

per_second() {
  wrk -t1 -c32 -d5s -s "$script" "$url$1" | awk '/Non-2xx/ {exit 1} /Requests\/sec/ {print $2}'
}
health=$(per_second '/healthz?unused=')
plans=$(per_second "/v1/pipelines/$pipeline/plan?rate_rps=")
awk "BEGIN {printf \"/healthz: %.0f a second; plans: %.0f; ratio %.2f\n\", $health, $plans, $plans / $health}"
