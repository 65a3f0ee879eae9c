pipelines:
  - name: p
    slo: {latency_ms: 200}
    kubernetes: {namespace: ml, scaler: operator}
    queries: {rate: up, rate_kind: offered}
    stages:
      - {name: a, variants: [m], targets: [{deployment: a, hardware: h, batch: 8, batch_env: B}]}
      - {name: b, variants: [m], after: [a], fanout: 0.5, targets: [{deployment: b, hardware: h, batch: 1}]}
