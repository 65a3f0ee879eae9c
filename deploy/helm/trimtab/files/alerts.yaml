# A plain Prometheus rules file, which the chart's PrometheusRule includes.
# docs/runbook.md has a section for each alert.
# Every instance reports every pipeline, so the rules aggregate over instances.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabStalled
        # An outage of the database has an alert of its own, and not one for each pipeline.
        expr: >-
          max by (namespace, pipeline)
          (trimtab_stalled unless on (instance) trimtab_database_up == 0) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is not being decided."
      - alert: TrimtabLoadStale
        expr: max by (namespace, pipeline) (trimtab_load_stale unless trimtab_stalled == 1) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} has no fresh rate, so its size is only held."
      - alert: TrimtabSloMissed
        # One good report in between must not start the wait again.
        expr: >-
          max by (namespace, pipeline)
          (avg_over_time(trimtab_health{state="missed"}[5m])) > 0.5
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pipeline }} is missing its SLO."
      - alert: TrimtabCheckFailed
        expr: max by (namespace, pipeline) (trimtab_check_failed) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "New decisions for {{ $labels.pipeline }} fail their check, so the last one stands."
      - alert: TrimtabInfeasible
        expr: max by (namespace, pipeline) (trimtab_infeasible) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pipeline }} cannot hold its SLO within its limits."
      - alert: TrimtabBudgetShort
        expr: max by (namespace, budget, pipeline) (trimtab_budget_short) == 1
        # The gauge is also 1 while a member waits for another to make way.
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Budget {{ $labels.budget }} leaves {{ $labels.pipeline }} too little to hold its SLO."
      - alert: TrimtabAdviceNotApplied
        expr: max by (namespace, pipeline) (trimtab_advice_not_applied) == 1
        # The gauge is also 1 during any start-up or rollout.
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The pods of {{ $labels.pipeline }} differ from the decision."
      - alert: TrimtabDatabaseAway
        expr: min by (namespace) (trimtab_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Trimtab cannot write to Postgres, so it cannot decide.
      - alert: TrimtabTaskFailing
        expr: >-
          max by (namespace, task)
          (trimtab_task_failing unless on (instance) trimtab_database_up == 0) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The background task {{ $labels.task }} keeps failing."
      # Without this one, the others would just fall silent.
      - alert: TrimtabAway
        expr: absent(up{job="trimtab"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No instance of Trimtab can be scraped.
