#!/usr/bin/env bash
# Fuzzes the file readers with libFuzzer, on stable Rust. Findings land in target/fuzz.
# Usage: tests/fuzz/run.sh [SECONDS_EACH [PARSER...]]
set -euo pipefail
cd "$(dirname "$0")/../.."
seconds=${1:-600}
parsers=("${@:2}")
if [ ${#parsers[@]} -eq 0 ]; then
  parsers=(perf_analyzer model_analyzer dcgm nvidia_smi autotvm ascend splitwise records trace
    prometheus sample_request backup manifest benchmarks vllm sglang guidellm aiperf inference_perf)
fi

RUSTC_WORKSPACE_WRAPPER=$PWD/tests/fuzz/instrument.sh \
  cargo build --no-default-features --features fuzz --example fuzz

fuzz() {
  local folder=target/fuzz/$1
  mkdir -p "$folder/corpus"
  for file in tests/files/"$1"*; do cat "$file" && printf '\f'; done | head -c -1 >"$folder/corpus/seed"
  FUZZ_PARSER=$1 target/debug/examples/fuzz "$folder/corpus" -max_total_time="$seconds" -timeout=10 \
    -max_len=4096 -artifact_prefix="$folder/" 2>"$folder/log" || { echo "$1: see $folder/log" && return 1; }
  echo "$1: $(tail -n 1 "$folder/log")"
}
export -f fuzz
export seconds
printf '%s\n' "${parsers[@]}" | xargs -P "$(nproc)" -I {} bash -c 'fuzz {}'
