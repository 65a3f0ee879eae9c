# For `promtool test rules`.
rule_files: [../../deploy/helm/trimtab/files/alerts.yaml]

tests:
  - name: two instances raise one alert, and a short gap none
    interval: 1m
    input_series:
      - {series: 'trimtab_load_stale{pipeline="search", instance="a"}', values: 1x10}
      - {series: 'trimtab_load_stale{pipeline="search", instance="b"}', values: 1x10}
      - {series: 'trimtab_load_stale{pipeline="chat", instance="a"}', values: 0x3 1x6}
    alert_rule_test:
      - {alertname: TrimtabLoadStale, eval_time: 4m, exp_alerts: []}
      - alertname: TrimtabLoadStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {pipeline: search, severity: warning}
            exp_annotations: {summary: "search has no fresh rate, so its size is only held."}

  - name: an SLO that is missed most of the time, and a decision that fails its check
    interval: 1m
    input_series:
      - {series: 'trimtab_health{pipeline="search", state="missed"}', values: 1 1 1 0 1 1 1 0 1 1}
      - {series: 'trimtab_health{pipeline="chat", state="missed"}', values: 0 0 0 0 1 1 0 0 0 0}
      - {series: 'trimtab_health{pipeline="chat", state="held"}', values: 1 1 1 1 0 0 1 1 1 1}
      - {series: 'trimtab_check_failed{pipeline="chat"}', values: 0x5 1x4}
    alert_rule_test:
      - alertname: TrimtabSloMissed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {pipeline: search, severity: critical}
            exp_annotations: {summary: search is missing its SLO.}
      - {alertname: TrimtabCheckFailed, eval_time: 5m, exp_alerts: []}
      - alertname: TrimtabCheckFailed
        eval_time: 8m
        exp_alerts:
          - exp_labels: {pipeline: chat, severity: critical}
            exp_annotations:
              summary: New decisions for chat fail their check, so the last one stands.

  - name: a limit that binds for ten minutes
    interval: 1m
    input_series:
      - {series: 'trimtab_infeasible{pipeline="search"}', values: 1x12 0x5}
    alert_rule_test:
      - {alertname: TrimtabInfeasible, eval_time: 9m, exp_alerts: []}
      - alertname: TrimtabInfeasible
        eval_time: 11m
        exp_alerts:
          - exp_labels: {pipeline: search, severity: warning}
            exp_annotations: {summary: search cannot hold its SLO within its limits.}
      - {alertname: TrimtabInfeasible, eval_time: 14m, exp_alerts: []}

  - name: a member that stays short of its budget
    interval: 1m
    input_series:
      - {series: 'trimtab_budget_short{budget="cluster", pipeline="search"}', values: 1x12 0x5}
      - {series: 'trimtab_budget_short{budget="cluster", pipeline="chat"}', values: 1x6 0x11}
    alert_rule_test:
      - alertname: TrimtabBudgetShort
        eval_time: 11m
        exp_alerts:
          - exp_labels: {budget: cluster, pipeline: search, severity: critical}
            exp_annotations: {summary: Budget cluster leaves search too little to hold its SLO.}
      - {alertname: TrimtabBudgetShort, eval_time: 14m, exp_alerts: []}

  - name: slow start-ups are not advice ignored
    interval: 1m
    input_series:
      - {series: 'trimtab_advice_not_applied{pipeline="search"}', values: 1x20}
      - {series: 'trimtab_advice_not_applied{pipeline="chat"}', values: 1x9 0 1x9}
    alert_rule_test:
      - alertname: TrimtabAdviceNotApplied
        eval_time: 18m
        exp_alerts:
          - exp_labels: {pipeline: search, severity: warning}
            exp_annotations: {summary: The pods of search differ from the decision.}

  - name: one instance without its database is enough
    interval: 1m
    input_series:
      - {series: 'trimtab_database_up{instance="a"}', values: 1x10}
      - {series: 'trimtab_database_up{instance="b"}', values: 1x2 0x7}
    alert_rule_test:
      - {alertname: TrimtabDatabaseAway, eval_time: 4m, exp_alerts: []}
      - alertname: TrimtabDatabaseAway
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "Trimtab cannot write to Postgres, so it cannot decide."}

  - name: the service is away only when every instance is
    interval: 1m
    input_series:
      - {series: 'up{job="trimtab", instance="a"}', values: 0x20}
      - {series: 'up{job="trimtab", instance="b"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: TrimtabAway, eval_time: 9m, exp_alerts: []}
      - alertname: TrimtabAway
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No instance of Trimtab can be scraped.}

  - name: a stall pages once, under its own name or the database's
    interval: 1m
    input_series:
      - {series: 'trimtab_stalled{pipeline="search", instance="a"}', values: 1x20}
      - {series: 'trimtab_load_stale{pipeline="search", instance="a"}', values: 1x20}
      - {series: 'trimtab_task_failing{task="tick", instance="a"}', values: 1x20}
      - {series: 'trimtab_database_up{instance="a"}', values: 1x9 0x10}
    alert_rule_test:
      - alertname: TrimtabStalled
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pipeline: search, severity: critical}
            exp_annotations: {summary: search is not being decided.}
      - alertname: TrimtabTaskFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {task: tick, severity: warning}
            exp_annotations: {summary: The background task tick keeps failing.}
      - {alertname: TrimtabLoadStale, eval_time: 8m, exp_alerts: []}
      - {alertname: TrimtabStalled, eval_time: 18m, exp_alerts: []}
      - {alertname: TrimtabTaskFailing, eval_time: 18m, exp_alerts: []}
