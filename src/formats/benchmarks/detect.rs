//! Tells which tool wrote a file, and knows the files that are sent in place of the right one.

use super::Format;
use super::object::{Object, as_strict_json};
use crate::base::error::Result;
use crate::formats::{Table, json, records};

pub enum Content {
    Runs(Format),
    /// It comes from a benchmark, but cannot give one. This says why, and what to send.
    Unusable(&'static str),
    Unknown,
}

/// Whether the file comes from a benchmark of a language model. Malformed JSON is refused.
pub fn are_in(text: &str) -> Result<bool> {
    Ok(!matches!(content(text)?, Content::Unknown))
}

pub fn content(text: &str) -> Result<Content> {
    if !json::starts_as_json(text) {
        return Ok(of_text(text));
    }
    let text = as_strict_json(text);
    Ok(Object::first_in(&text)?.map_or(Content::Unknown, |first| of_json(&first)))
}

fn of_json(first: &Object) -> Content {
    let has = |key| first.has(key);
    let has_within = |outer, key| first.object(outer).is_ok_and(|inner| inner.has(key));
    // A manifest has `benchmarks` too.
    let is_a_report = |runs: Vec<Object>| runs.first().is_some_and(|run| run.has("metrics"));
    if has("total_output_tokens_retokenized") {
        Content::Runs(Format::Sglang)
    } else if has("completed") && has("total_input_tokens") {
        Content::Runs(Format::Vllm)
    } else if first.objects("benchmarks").is_ok_and(is_a_report) {
        Content::Runs(Format::Guidellm)
    } else if has("input_config") {
        Content::Runs(Format::Aiperf)
    } else if has("load_summary") && has_within("successes", "queue_len") {
        Content::Unusable(
            "this is inference-perf's report of the server's own metrics, which has no load; send \
             stage_N_lifecycle_metrics.json",
        )
    } else if has("load_summary") {
        Content::Runs(Format::InferencePerf)
    } else if has("load") || (has("prompt_tokens") && has("hardware")) {
        Content::Runs(Format::Trimtab)
    } else if has("metrics") && has_within("metadata", "x_request_id") {
        Content::Unusable(
            "these are AIPerf's single requests, with no load; send profile_export_aiperf.json",
        )
    } else if has("request_id") {
        Content::Unusable("these are single requests; send the load generator's summary of the run")
    } else {
        Content::Unknown
    }
}

fn of_text(text: &str) -> Content {
    let has = |header: &[&[&str]]| Table::find(text, header).is_ok();
    let mut first_lines = text.lines().take(200);
    if has(&[&["successful_request_latency_mean"]]) {
        Content::Runs(Format::Guidellm)
    } else if records::holds_benchmarks(text) {
        Content::Runs(Format::Trimtab)
    } else if has(&[&["metric"], &["avg"], &["p99"]]) {
        Content::Unusable(
            "AIPerf's CSV does not say what load was sent; send profile_export_aiperf.json",
        )
    } else if first_lines.clone().any(|line| line.contains("Run Info") && line.contains("Timings"))
    {
        Content::Unusable(
            "in a GuideLLM CSV with three header rows, columns can shift from row to row; send the \
             run's benchmarks.json",
        )
    } else if first_lines.any(|line| line.contains("Serving Benchmark Result")) {
        Content::Unusable(
            "this is a benchmark's printed table; send the JSON from vLLM's --save-result or \
             SGLang's --output-file",
        )
    } else {
        Content::Unknown
    }
}
