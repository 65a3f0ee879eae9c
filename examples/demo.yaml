# The demo that `trimtab serve --demo` loads, and an example for `trimtab apply`.
#
# Latencies and accuracies are NVIDIA's published Triton results for GPUNet (ImageNet top-1) and
# BERT on TorchScript (SQuAD 1.1 F1): NVIDIA/DeepLearningExamples at 729963d, Apache-2.0.
# The prices are round assumptions, not any vendor's.

hardware:
  - {name: t4, cost_per_hour: 0.5, gpus: 1}
  - {name: a30, cost_per_hour: 1.2, gpus: 1}
  - {name: v100, cost_per_hour: 2.0, gpus: 1}
  - {name: a100, cost_per_hour: 3.5, gpus: 1}

models:
  - {name: gpunet-p0, accuracy: 0.803}
  - {name: gpunet-d2, accuracy: 0.836}
  - {name: bert-6l, accuracy: 0.8848}
  - {name: bert-large, accuracy: 0.9139}

pipelines:
  - name: demo
    slo: {latency_ms: 200, percentile: 99}
    limits: {min_accuracy: 0.7, max_cost_per_hour: 30}
    stages:
      - {name: classify, variants: [gpunet-p0, gpunet-d2], switching: in_place, startup_s: 30}
      - {name: answer, variants: [bert-6l, bert-large], switching: in_place, startup_s: 30}

  # The same on Kubernetes. `--demo` gives this one a made-up load.
  - name: demo-live
    slo: {latency_ms: 200, percentile: 99}
    limits: {min_accuracy: 0.7, max_cost_per_hour: 30}
    kubernetes: {namespace: demo}
    stages:
      - name: classify
        variants: [gpunet-p0, gpunet-d2]
        switching: in_place
        startup_s: 30
        targets: [{deployment: classify-v100, hardware: v100, batch: 16}]
      - name: answer
        variants: [bert-6l, bert-large]
        switching: in_place
        startup_s: 30
        targets: [{deployment: answer-a30, hardware: a30, batch: 8}]

measurements:
  - {model: gpunet-p0, hardware: v100, batch: 1, latency_ms: 1.04}
  - {model: gpunet-p0, hardware: v100, batch: 4, latency_ms: 1.59}
  - {model: gpunet-p0, hardware: v100, batch: 16, latency_ms: 3.25}
  - {model: gpunet-p0, hardware: v100, batch: 64, latency_ms: 9.57}
  - {model: gpunet-p0, hardware: a100, batch: 1, latency_ms: 0.64}
  - {model: gpunet-p0, hardware: a100, batch: 4, latency_ms: 0.86}
  - {model: gpunet-p0, hardware: a100, batch: 16, latency_ms: 1.75}
  - {model: gpunet-p0, hardware: a100, batch: 64, latency_ms: 6.54}
  - {model: gpunet-d2, hardware: v100, batch: 1, latency_ms: 2.79}
  - {model: gpunet-d2, hardware: v100, batch: 4, latency_ms: 7.42}
  - {model: gpunet-d2, hardware: v100, batch: 16, latency_ms: 24.76}
  - {model: gpunet-d2, hardware: v100, batch: 64, latency_ms: 94.68}
  - {model: gpunet-d2, hardware: a100, batch: 1, latency_ms: 1.68}
  - {model: gpunet-d2, hardware: a100, batch: 4, latency_ms: 4.14}
  - {model: gpunet-d2, hardware: a100, batch: 16, latency_ms: 15.42}
  - {model: gpunet-d2, hardware: a100, batch: 64, latency_ms: 56.25}
  - {model: bert-6l, hardware: a30, batch: 1, latency_ms: 2.4}
  - {model: bert-6l, hardware: a30, batch: 8, latency_ms: 9.6}
  - {model: bert-6l, hardware: a30, batch: 16, latency_ms: 18.4}
  - {model: bert-6l, hardware: a100, batch: 1, latency_ms: 2.8}
  - {model: bert-6l, hardware: a100, batch: 8, latency_ms: 5.0}
  - {model: bert-6l, hardware: a100, batch: 16, latency_ms: 8.9}
  - {model: bert-6l, hardware: t4, batch: 1, latency_ms: 3.9}
  - {model: bert-6l, hardware: t4, batch: 8, latency_ms: 25.2}
  - {model: bert-6l, hardware: t4, batch: 16, latency_ms: 50.3}
  - {model: bert-large, hardware: a30, batch: 1, latency_ms: 9.1}
  - {model: bert-large, hardware: a30, batch: 8, latency_ms: 51.2}
  - {model: bert-large, hardware: a30, batch: 16, latency_ms: 99.8}
  - {model: bert-large, hardware: a100, batch: 1, latency_ms: 10.5}
  - {model: bert-large, hardware: a100, batch: 8, latency_ms: 24.7}
  - {model: bert-large, hardware: a100, batch: 16, latency_ms: 48.0}
  - {model: bert-large, hardware: t4, batch: 1, latency_ms: 19.9}
  - {model: bert-large, hardware: t4, batch: 8, latency_ms: 148.4}
  - {model: bert-large, hardware: t4, batch: 16, latency_ms: 290.5}
