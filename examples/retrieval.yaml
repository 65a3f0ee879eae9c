# A retrieval pipeline with two language models. `trimtab serve --demo` loads it after demo.yaml,
# whose BERT models stand in for its embedder and its reranker.
#
# llama-8b is Llama 3.1 8B on vLLM: llm-inferno/model-trainer at 047f0ae, Apache-2.0. That source
# does not name its GPU; an H100 is inferred from its speed.
# llama-70b is Llama 70B in FP8 on vLLM: InferenceX's results, from ai-dynamo/aiconfigurator at
# 095f58a, Apache-2.0. Its lengths are nominal, and its figures are taken as means.
# Accuracies are Meta's MMLU scores (chain of thought) for Llama 3.1 Instruct.
# Watts are the H100's in Mutinifni/splitwise-sim at 8f99e7d, MIT. Prices are round assumptions.

hardware:
  - {name: h100, cost_per_hour: 4, gpus: 1,
     idle_power_w: 75, prompt_power_w: 700, token_power_w: 380}
  - {name: "h100:tp4", cost_per_hour: 16, gpus: 4,
     idle_power_w: 300, prompt_power_w: 2800, token_power_w: 1520}
  - {name: "h100:tp8", cost_per_hour: 32, gpus: 8,
     idle_power_w: 600, prompt_power_w: 5600, token_power_w: 3040}

models:
  - {name: llama-8b, accuracy: 0.73}
  - {name: llama-70b, accuracy: 0.86}

pipelines:
  - name: demo-retrieval
    slo: {percentile: 95, ttft_ms: 1000, tpot_ms: 40}
    limits: {max_gpus: 24}
    stages:
      - {name: embed, variants: [bert-6l]}
      - {name: rerank, variants: [bert-6l, bert-large], fanout: 8}
      - name: answer
        variants: [llama-8b, llama-70b]
        lengths: {prompt_tokens: {mean: 2000, p99: 5000}, output_tokens: {mean: 600, p99: 1500}}

benchmarks:
  - {model: llama-8b, hardware: h100, load: concurrency, concurrency: 1, requests: 208,
     prompt_tokens: 999, output_tokens: 254, length_spread: 0.5,
     ttft_mean_ms: 35.4, ttft_p99_ms: 47.7, tpot_mean_ms: 6.68, tpot_p99_ms: 6.78}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 7.71, requests: 2764,
     prompt_tokens: 1028, output_tokens: 258, length_spread: 0.5,
     ttft_mean_ms: 41.2, ttft_p99_ms: 61.0, tpot_mean_ms: 9.66, tpot_p99_ms: 10.16}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 14.8, requests: 5294,
     prompt_tokens: 1031, output_tokens: 257, length_spread: 0.5,
     ttft_mean_ms: 47.8, ttft_p99_ms: 74.7, tpot_mean_ms: 15.72, tpot_p99_ms: 17.00}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 17.2, requests: 6127,
     prompt_tokens: 1026, output_tokens: 257, length_spread: 0.5,
     ttft_mean_ms: 52.8, ttft_p99_ms: 80.1, tpot_mean_ms: 20.43, tpot_p99_ms: 22.12}
  - {model: llama-8b, hardware: h100, load: concurrency, concurrency: 1, requests: 196,
     prompt_tokens: 4001, output_tokens: 252, length_spread: 0.5,
     ttft_mean_ms: 109.9, ttft_p99_ms: 168.6, tpot_mean_ms: 6.89, tpot_p99_ms: 7.00}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 2.46, requests: 879,
     prompt_tokens: 4054, output_tokens: 260, length_spread: 0.5,
     ttft_mean_ms: 118.2, ttft_p99_ms: 178.8, tpot_mean_ms: 10.84, tpot_p99_ms: 12.51}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 4.37, requests: 1553,
     prompt_tokens: 4090, output_tokens: 255, length_spread: 0.5,
     ttft_mean_ms: 124.9, ttft_p99_ms: 185.6, tpot_mean_ms: 19.16, tpot_p99_ms: 22.39}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 5.01, requests: 1771,
     prompt_tokens: 4104, output_tokens: 256, length_spread: 0.5,
     ttft_mean_ms: 133.9, ttft_p99_ms: 213.9, tpot_mean_ms: 26.35, tpot_p99_ms: 33.08}
  - {model: llama-8b, hardware: h100, load: concurrency, concurrency: 1, requests: 200,
     prompt_tokens: 251, output_tokens: 252, length_spread: 0.5,
     ttft_mean_ms: 16.6, ttft_p99_ms: 21.1, tpot_mean_ms: 7.06, tpot_p99_ms: 7.13}
  - {model: llama-8b, hardware: h100, load: constant, rate_rps: 27.7, requests: 9907,
     prompt_tokens: 257, output_tokens: 257, length_spread: 0.5,
     ttft_mean_ms: 31.2, ttft_p99_ms: 52.2, tpot_mean_ms: 11.55, tpot_p99_ms: 14.09}
  - {model: llama-70b, hardware: "h100:tp4", load: concurrency, concurrency: 4,
     prompt_tokens: 1024, output_tokens: 1024, ttft_mean_ms: 80.5, tpot_mean_ms: 11.78}
  - {model: llama-70b, hardware: "h100:tp4", load: concurrency, concurrency: 16,
     prompt_tokens: 1024, output_tokens: 1024, ttft_mean_ms: 121.4, tpot_mean_ms: 13.19}
  - {model: llama-70b, hardware: "h100:tp4", load: concurrency, concurrency: 64,
     prompt_tokens: 1024, output_tokens: 1024, ttft_mean_ms: 256.4, tpot_mean_ms: 19.51}
  - {model: llama-70b, hardware: "h100:tp4", load: concurrency, concurrency: 4,
     prompt_tokens: 8192, output_tokens: 1024, ttft_mean_ms: 453.3, tpot_mean_ms: 13.27}
  - {model: llama-70b, hardware: "h100:tp4", load: concurrency, concurrency: 16,
     prompt_tokens: 8192, output_tokens: 1024, ttft_mean_ms: 731.5, tpot_mean_ms: 21.06}
  - {model: llama-70b, hardware: "h100:tp4", load: concurrency, concurrency: 64,
     prompt_tokens: 8192, output_tokens: 1024, ttft_mean_ms: 1744.9, tpot_mean_ms: 53.49}
  - {model: llama-70b, hardware: "h100:tp8", load: concurrency, concurrency: 4,
     prompt_tokens: 1024, output_tokens: 1024, ttft_mean_ms: 70.4, tpot_mean_ms: 9.11}
  - {model: llama-70b, hardware: "h100:tp8", load: concurrency, concurrency: 16,
     prompt_tokens: 1024, output_tokens: 1024, ttft_mean_ms: 93.0, tpot_mean_ms: 11.39}
  - {model: llama-70b, hardware: "h100:tp8", load: concurrency, concurrency: 64,
     prompt_tokens: 1024, output_tokens: 1024, ttft_mean_ms: 184.8, tpot_mean_ms: 15.46}
  - {model: llama-70b, hardware: "h100:tp8", load: concurrency, concurrency: 4,
     prompt_tokens: 8192, output_tokens: 1024, ttft_mean_ms: 300.8, tpot_mean_ms: 10.22}
  - {model: llama-70b, hardware: "h100:tp8", load: concurrency, concurrency: 16,
     prompt_tokens: 8192, output_tokens: 1024, ttft_mean_ms: 482.9, tpot_mean_ms: 15.85}
  - {model: llama-70b, hardware: "h100:tp8", load: concurrency, concurrency: 64,
     prompt_tokens: 8192, output_tokens: 1024, ttft_mean_ms: 1150.3, tpot_mean_ms: 34.48}
