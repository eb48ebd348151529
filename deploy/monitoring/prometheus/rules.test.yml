# promtool test rules deploy/monitoring/prometheus/rules.test.yml
rule_files: [recording.rules.yml, alerts.rules.yml]
evaluation_interval: 1m
group_eval_order: [streamgauge-cost, streamgauge-latency, streamgauge-slo, streamgauge-alerts]

tests:
  - name: cost per success takes in failures, idle and extra cost, and changed verdicts, over all replicas
    interval: 1m
    input_series:
      - { series: 'streamgauge_tasks_total{job="a", instance="1", verdict="success"}', values: 0+6x70 }
      - { series: 'streamgauge_tasks_total{job="a", instance="2", verdict="success"}', values: 0+4x70 }
      - { series: 'streamgauge_tasks_total{job="a", instance="1", verdict="failure"}', values: 0+5x70 }
      - { series: 'streamgauge_task_revisions_total{job="a", from_verdict="success", to_verdict="failure"}', values: 0+3x70 }
      - { series: 'streamgauge_task_revisions_total{job="a", from_verdict="failure", to_verdict="success"}', values: 0+1x70 }
      - { series: 'streamgauge_task_revisions_total{job="a", from_verdict="success", to_verdict="success"}', values: 0+2x70 }
      - { series: 'streamgauge_task_cost_usd_total{job="a", verdict="success"}', values: 0+10x70 }
      - { series: 'streamgauge_task_cost_usd_total{job="a", verdict="failure"}', values: 0+4x70 }
      - { series: 'streamgauge_idle_cost_usd_total{job="a", backend="gpu"}', values: 0+2x70 }
      - { series: 'streamgauge_task_extra_cost_usd_total{job="a"}', values: 0+9x70 }
      - { series: 'streamgauge_task_extra_cost_reversed_usd_total{job="a"}', values: 0+1x70 }
      # One job has no price, and one no success.
      - { series: 'streamgauge_tasks_total{job="unpriced", verdict="success"}', values: 0+1x70 }
      - { series: 'streamgauge_task_cost_usd_total{job="unpriced", verdict="success"}', values: 0x70 }
      - { series: 'streamgauge_tasks_total{job="failing", verdict="success"}', values: 0x70 }
      - { series: 'streamgauge_task_cost_usd_total{job="failing", verdict="failure"}', values: 0+1x70 }
    promql_expr_test:
      # (10 + 4 + 2 + 9 - 1) / (6 + 4 - 3 + 1)
      - expr: round(job:streamgauge_cost_per_successful_task_usd:ratio1h, 0.125)
        eval_time: 70m
        exp_samples: [{ labels: '{job="a"}', value: 3 }]
      - expr: round(job:streamgauge_cost_per_successful_task_usd:ratio1d, 0.125)
        eval_time: 70m
        exp_samples: [{ labels: '{job="a"}', value: 3 }]

  - name: percentiles and errors, with nothing for a model that has no traffic
    interval: 1m
    input_series:
      - { series: 'streamgauge_time_to_first_token_seconds_bucket{model="m", le="0.25"}', values: 0+90x20 }
      - { series: 'streamgauge_time_to_first_token_seconds_bucket{model="m", le="0.5"}', values: 0+100x20 }
      - { series: 'streamgauge_time_to_first_token_seconds_bucket{model="m", le="+Inf"}', values: 0+100x20 }
      - { series: 'streamgauge_time_to_first_token_seconds_bucket{model="quiet", le="0.5"}', values: 0x20 }
      - { series: 'streamgauge_time_to_first_token_seconds_bucket{model="quiet", le="+Inf"}', values: 0x20 }
      - { series: 'streamgauge_inter_token_latency_seconds_bucket{model="m", le="0.02"}', values: 0+100x20 }
      - { series: 'streamgauge_inter_token_latency_seconds_bucket{model="m", le="+Inf"}', values: 0+100x20 }
      - { series: 'streamgauge_requests_total{model="m", outcome="ok"}', values: 0+75x20 }
      - { series: 'streamgauge_requests_total{model="m", outcome="timeout"}', values: 0+25x20 }
      - { series: 'streamgauge_request_errors_total{model="m"}', values: 0+25x20 }
      - { series: 'streamgauge_requests_total{model="quiet", outcome="ok"}', values: 0x20 }
      - { series: 'streamgauge_request_errors_total{model="quiet"}', values: 0x20 }
    promql_expr_test:
      - expr: round(1000 * job_model_backend:streamgauge_time_to_first_token_seconds:p95_5m)
        eval_time: 10m
        exp_samples: [{ labels: '{model="m"}', value: 375 }]
      - expr: round(1000 * job_model_backend:streamgauge_inter_token_latency_seconds:p95_5m)
        eval_time: 10m
        exp_samples: [{ labels: '{model="m"}', value: 19 }]
      - expr: round(100 * job_model_backend:streamgauge_request_errors:ratio5m)
        eval_time: 10m
        exp_samples: [{ labels: '{model="m"}', value: 25 }]
    alert_rule_test:
      - alertname: StreamgaugeErrors
        eval_time: 10m
        exp_alerts:
          - { exp_labels: { severity: critical }, exp_annotations: { summary: 25% of requests fail } }

  - name: the burn rate follows the configured percentile, and an alert ends with the trouble
    interval: 1m
    input_series:
      - { series: 'streamgauge_slo_target_ratio{job="p99"}', values: 0.99x40 }
      - { series: 'streamgauge_slo_requests_total{job="p99", result="met"}', values: 0+80x40 }
      - { series: 'streamgauge_slo_requests_total{job="p99", result="missed"}', values: 0+20x30 600x10 }
      - { series: 'streamgauge_slo_target_ratio{job="p90"}', values: 0.9x40 }
      - { series: 'streamgauge_slo_requests_total{job="p90", result="met"}', values: 0+80x40 }
      - { series: 'streamgauge_slo_requests_total{job="p90", result="missed"}', values: 0+20x40 }
    alert_rule_test:
      - alertname: StreamgaugeSloFastBurn
        eval_time: 10m
        exp_alerts:
          - exp_labels: { job: p99, severity: critical }
            exp_annotations: { summary: 20% of streams missed the SLO in the last hour }
      - alertname: StreamgaugeSloSlowBurn
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: p99, severity: warning }
            exp_annotations: { summary: 20% of streams missed the SLO in the last six hours }
      - { alertname: StreamgaugeSloFastBurn, eval_time: 37m, exp_alerts: [] }

  - name: each alert fires for the backend in trouble, and not for the one beside it
    interval: 1m
    input_series:
      - { series: 'streamgauge_attempts_total{backend="bad", outcome="timeout"}', values: 0+30x20 }
      - { series: 'streamgauge_attempts_total{backend="bad", outcome="ok"}', values: 0+30x20 }
      - { series: 'streamgauge_attempts_total{backend="good", outcome="timeout"}', values: 0+1x20 }
      - { series: 'streamgauge_attempts_total{backend="good", outcome="cancelled"}', values: 0+59x20 }
      - { series: 'streamgauge_longest_silence_seconds_bucket{backend="bad", le="2.5"}', values: 0+75x20 }
      - { series: 'streamgauge_longest_silence_seconds_count{backend="bad"}', values: 0+100x20 }
      - { series: 'streamgauge_longest_silence_seconds_bucket{backend="good", le="2.5"}', values: 0+99x20 }
      - { series: 'streamgauge_longest_silence_seconds_count{backend="good"}', values: 0+100x20 }
      - { series: 'streamgauge_engine_kv_cache_usage_ratio{backend="bad"}', values: 0.95x20 }
      - { series: 'streamgauge_engine_preemptions_total{backend="bad"}', values: 0+1x20 }
      - { series: 'streamgauge_engine_kv_cache_usage_ratio{backend="good"}', values: 0.95x20 }
      - { series: 'streamgauge_engine_requests_waiting{backend="good"}', values: 0x20 }
      - { series: 'streamgauge_engine_stale{backend="bad"}', values: 1x20 }
      - { series: 'streamgauge_engine_stale{backend="good"}', values: 0x20 }
      - { series: 'streamgauge_backend_instances{backend="bad"}', values: 3x20 }
      - { series: 'streamgauge_backend_healthy{backend="bad"}', values: 1x20 }
      - { series: 'streamgauge_backend_instances{backend="good"}', values: 3x20 }
      - { series: 'streamgauge_backend_healthy{backend="good"}', values: 3x20 }
      - { series: 'streamgauge_backend_failing{backend="bad"}', values: 1x20 }
      - { series: 'streamgauge_attempt_errors_total{backend="bad", cause="auth"}', values: 0+30x20 }
      - { series: 'streamgauge_attempt_errors_total{backend="bad", cause="quota"}', values: 0x20 }
      - { series: 'streamgauge_backend_failing{backend="good"}', values: 0x20 }
      - { series: 'streamgauge_attempt_errors_total{backend="good", cause="timeout"}', values: 0+1x20 }
      - { series: 'streamgauge_backend_silent{backend="bad"}', values: 1x20 }
      - { series: 'streamgauge_backend_silent{backend="good"}', values: 0x18 1 1 }
      - { series: 'streamgauge_unpriced_requests_total{model="m", backend="bad"}', values: 0 1x19 }
      - { series: 'streamgauge_unpriced_requests_total{model="m", backend="good"}', values: 0x20 }
      - { series: 'streamgauge_dropped_total{sink="spans"}', values: 0x15 7x4 }
      - { series: 'streamgauge_dropped_total{sink="ledger"}', values: 0x20 }
    alert_rule_test:
      - alertname: StreamgaugeBackendFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, severity: warning }
            exp_annotations: { summary: 50% of attempts on bad fail }
      - alertname: StreamgaugeBackendDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, cause: auth, severity: warning }
            exp_annotations: { summary: "An instance of bad fails every attempt: auth" }
      - alertname: StreamgaugeBackendSilent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, severity: critical }
            exp_annotations: { summary: An instance of bad has requests waiting and sends no token }
      - alertname: StreamgaugeStalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, severity: warning }
            exp_annotations: { summary: 25% of streams from bad stall for over 2.5 s }
      - alertname: StreamgaugeKvCachePressure
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, severity: warning }
            exp_annotations: { summary: The KV cache of bad is 95% full and requests wait for it }
      - alertname: StreamgaugeEngineMetricsStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, severity: info }
            exp_annotations: { summary: The metrics page of bad cannot be read; the proxy's log says why }
      - alertname: StreamgaugeBackendEjected
        eval_time: 20m
        exp_alerts:
          - exp_labels: { backend: bad, severity: warning }
            exp_annotations: { summary: bad has 2 ejected instances }
      - alertname: StreamgaugeUnpricedTraffic
        eval_time: 20m
        exp_alerts:
          - exp_labels: { model: m, backend: bad, severity: warning }
            exp_annotations: { summary: "m on bad has no price, so costs are lower bounds" }
      - alertname: StreamgaugeDrops
        eval_time: 20m
        exp_alerts:
          - exp_labels: { sink: spans, severity: warning }
            exp_annotations: { summary: Measurements are lost on the way to the spans sink }

  - name: budgets alert once for all replicas
    interval: 1m
    input_series:
      - { series: 'streamgauge_budget_limit_usd{instance="1", budget="day"}', values: 10x20 }
      - { series: 'streamgauge_budget_limit_usd{instance="2", budget="day"}', values: 10x20 }
      - { series: 'streamgauge_budget_spent_usd{instance="1", budget="day", key="tenant=near"}', values: 9x20 }
      - { series: 'streamgauge_budget_spent_usd{instance="2", budget="day", key="tenant=near"}', values: 9x20 }
      - { series: 'streamgauge_budget_spent_usd{instance="1", budget="day", key="tenant=far"}', values: 7x20 }
      - { series: 'streamgauge_budget_spent_usd{instance="1", budget="day", key="tenant=over"}', values: 11x20 }
      - { series: 'streamgauge_budget_exhaustions_total{budget="day", action="warn"}', values: 0x15 1x4 }
      - { series: 'streamgauge_budget_refusals_total{budget="day", action="warn"}', values: 0x20 }
      - { series: 'streamgauge_budget_exhaustions_total{budget="task", action="refuse"}', values: 0 1x19 }
      - { series: 'streamgauge_budget_refusals_total{budget="task", action="refuse"}', values: 0 5x19 }
      - { series: 'streamgauge_budgets_stale{instance="1"}', values: 0x10 1x9 }
    alert_rule_test:
      - alertname: StreamgaugeBudgetNearlySpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { budget: day, key: tenant=near, severity: info }
            exp_annotations: { summary: tenant=near has used 90% of the budget day }
      - alertname: StreamgaugeBudgetSpent
        eval_time: 20m
        exp_alerts:
          - exp_labels: { budget: day, action: warn, severity: warning }
            exp_annotations: { summary: The budget day is spent; the proxy's log says by whom }
      - alertname: StreamgaugeBudgetsStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: "Budgets cannot read the ledger, so each replica counts only its own new spend" }
