# These alerts need recording.rules.yml. The thresholds are starting points.
groups:
  - name: streamgauge-alerts
    rules:
      # The short window clears the alert soon after the trouble ends. Without the cap, a loose SLO could never fire:
      # at a percentile of 90, 14.4 times the budget is over 100%.
      - alert: StreamgaugeSloFastBurn
        expr: |
          job:streamgauge_slo_misses:ratio1h > clamp_max(14.4 * job:streamgauge_slo_budget:ratio, 0.5)
          and job:streamgauge_slo_misses:ratio5m > clamp_max(14.4 * job:streamgauge_slo_budget:ratio, 0.5)
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of streams missed the SLO in the last hour"

      - alert: StreamgaugeSloSlowBurn
        expr: |
          job:streamgauge_slo_misses:ratio6h > clamp_max(6 * job:streamgauge_slo_budget:ratio, 0.3)
          and job:streamgauge_slo_misses:ratio30m > clamp_max(6 * job:streamgauge_slo_budget:ratio, 0.3)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of streams missed the SLO in the last six hours"

      - alert: StreamgaugeErrors
        expr: job:streamgauge_request_errors:ratio5m > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail"

      - alert: StreamgaugeBackendFailing
        expr: job_backend:streamgauge_attempt_failures:ratio5m > 0.2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of attempts on {{ $labels.backend }} fail"

      # An instance that gets no more traffic stays failing, so this also asks for recent errors, which give the cause.
      - alert: StreamgaugeBackendDown
        expr: |
          sum by (job, backend, cause) (rate(streamgauge_attempt_errors_total[5m])) > 0
          and on (job, backend) max by (job, backend) (streamgauge_backend_failing) > 0
        for: 3m
        labels:
          severity: warning
        annotations:
          summary: "An instance of {{ $labels.backend }} fails every attempt: {{ $labels.cause }}"

      # Requests that hang have not ended, so no error rate shows them.
      - alert: StreamgaugeBackendSilent
        expr: max by (job, backend) (streamgauge_backend_silent) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "An instance of {{ $labels.backend }} has requests waiting and sends no token"

      - alert: StreamgaugeStalls
        expr: |
          1 - sum by (job, backend) (rate(streamgauge_longest_silence_seconds_bucket{le="2.5"}[10m]))
          / sum by (job, backend) (rate(streamgauge_longest_silence_seconds_count[10m])) > 0.05
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of streams from {{ $labels.backend }} stall for over 2.5 s"

      # A full cache alone is good use of memory. It hurts once requests wait or are preempted.
      - alert: StreamgaugeKvCachePressure
        expr: |
          max by (job, backend) (avg_over_time(streamgauge_engine_kv_cache_usage_ratio[5m])) > 0.9
          and on (job, backend) (
            avg_over_time(streamgauge_engine_requests_waiting[5m]) >= 1
            or increase(streamgauge_engine_preemptions_total[5m]) > 0
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The KV cache of {{ $labels.backend }} is {{ $value | humanizePercentage }} full and requests wait for it"

      - alert: StreamgaugeEngineMetricsStale
        expr: min by (job, backend) (streamgauge_engine_stale) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The metrics page of {{ $labels.backend }} cannot be read; the proxy's log says why"

      - alert: StreamgaugeBackendEjected
        expr: max by (job, backend) (streamgauge_backend_instances - streamgauge_backend_healthy) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.backend }} has {{ $value }} ejected instances"

      - alert: StreamgaugeUnpricedTraffic
        expr: sum by (job, model, backend) (increase(streamgauge_unpriced_requests_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.backend }} has no price, so costs are lower bounds"

      - alert: StreamgaugeBudgetNearlySpent
        expr: |
          max by (job, budget, key) (streamgauge_budget_spent_usd)
          / on (job, budget) group_left max by (job, budget) (streamgauge_budget_limit_usd) >= 0.8 < 1
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.key }} has used {{ $value | humanizePercentage }} of the budget {{ $labels.budget }}"

      - alert: StreamgaugeBudgetSpent
        expr: |
          sum by (job, budget, action) (
            increase(streamgauge_budget_exhaustions_total[15m]) + increase(streamgauge_budget_refusals_total[15m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "The budget {{ $labels.budget }} is spent; the proxy's log says by whom"

      - alert: StreamgaugeBudgetsStale
        expr: max by (job) (streamgauge_budgets_stale) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Budgets cannot read the ledger, so each replica counts only its own new spend

      - alert: StreamgaugeDrops
        expr: sum by (job, sink) (increase(streamgauge_dropped_total[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Measurements are lost on the way to the {{ $labels.sink }} sink"
