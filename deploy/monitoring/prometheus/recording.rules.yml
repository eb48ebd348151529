# Every rule adds up the replicas of a job. A figure with no traffic behind it is absent, not 0 or NaN.
groups:
  - name: streamgauge-cost
    rules:
      # Counters cannot fall, so changed verdicts are counted separately, and are added or subtracted here.
      - record: job:streamgauge_successful_tasks:increase1h
        expr: |
          sum by (job) (
            increase(streamgauge_tasks_total{verdict="success"}[1h])
            or increase(streamgauge_task_revisions_total{from_verdict!="success", to_verdict="success"}[1h])
            or -increase(streamgauge_task_revisions_total{from_verdict="success", to_verdict!="success"}[1h])
          )
      - record: job:streamgauge_task_and_idle_cost_usd:increase1h
        expr: |
          sum by (job) (
            increase(streamgauge_task_cost_usd_total[1h]) or increase(streamgauge_idle_cost_usd_total[1h])
            or increase(streamgauge_task_extra_cost_usd_total[1h])
              - increase(streamgauge_task_extra_cost_reversed_usd_total[1h])
          )
      # This is absent if there are no successes or no known price, just as the report says null.
      - record: job:streamgauge_cost_per_successful_task_usd:ratio1h
        expr: |
          (job:streamgauge_task_and_idle_cost_usd:increase1h > 0)
          / (job:streamgauge_successful_tasks:increase1h >= 0.5)

      - record: job:streamgauge_successful_tasks:increase1d
        expr: |
          sum by (job) (
            increase(streamgauge_tasks_total{verdict="success"}[1d])
            or increase(streamgauge_task_revisions_total{from_verdict!="success", to_verdict="success"}[1d])
            or -increase(streamgauge_task_revisions_total{from_verdict="success", to_verdict!="success"}[1d])
          )
      - record: job:streamgauge_task_and_idle_cost_usd:increase1d
        expr: |
          sum by (job) (
            increase(streamgauge_task_cost_usd_total[1d]) or increase(streamgauge_idle_cost_usd_total[1d])
            or increase(streamgauge_task_extra_cost_usd_total[1d])
              - increase(streamgauge_task_extra_cost_reversed_usd_total[1d])
          )
      - record: job:streamgauge_cost_per_successful_task_usd:ratio1d
        expr: |
          (job:streamgauge_task_and_idle_cost_usd:increase1d > 0)
          / (job:streamgauge_successful_tasks:increase1d >= 0.5)

  - name: streamgauge-latency
    rules:
      - record: job_model_backend:streamgauge_time_to_first_token_seconds:p95_5m
        expr: |
          histogram_quantile(0.95, sum by (job, model, backend, le) (
            rate(streamgauge_time_to_first_token_seconds_bucket[5m])
          )) >= 0
      - record: job_model_backend:streamgauge_inter_token_latency_seconds:p95_5m
        expr: |
          histogram_quantile(0.95, sum by (job, model, backend, le) (
            rate(streamgauge_inter_token_latency_seconds_bucket[5m])
          )) >= 0
      - record: job_model_backend:streamgauge_request_errors:ratio5m
        expr: |
          sum by (job, model, backend) (rate(streamgauge_request_errors_total[5m]))
          / (sum by (job, model, backend) (rate(streamgauge_requests_total[5m])) > 0)
      - record: job:streamgauge_request_errors:ratio5m
        expr: |
          sum by (job) (rate(streamgauge_request_errors_total[5m]))
          / (sum by (job) (rate(streamgauge_requests_total[5m])) > 0)
      # A request that a fallback saved is not an error, so a failing backend shows only in its attempts.
      - record: job_backend:streamgauge_attempt_failures:ratio5m
        expr: |
          sum by (job, backend) (rate(streamgauge_attempts_total{
            outcome=~"unreachable|timeout|rate_limited|upstream_error|stream_error|truncated"
          }[5m]))
          / (sum by (job, backend) (rate(streamgauge_attempts_total[5m])) > 0)

  - name: streamgauge-slo
    rules:
      # The budget is the share of requests that may miss the SLO: 0.05 at a percentile of 95.
      - record: job:streamgauge_slo_budget:ratio
        expr: 1 - min by (job) (streamgauge_slo_target_ratio)
      - record: job:streamgauge_slo_misses:ratio5m
        expr: |
          sum by (job) (rate(streamgauge_slo_requests_total{result="missed"}[5m]))
          / (sum by (job) (rate(streamgauge_slo_requests_total[5m])) > 0)
      - record: job:streamgauge_slo_misses:ratio30m
        expr: |
          sum by (job) (rate(streamgauge_slo_requests_total{result="missed"}[30m]))
          / (sum by (job) (rate(streamgauge_slo_requests_total[30m])) > 0)
      - record: job:streamgauge_slo_misses:ratio1h
        expr: |
          sum by (job) (rate(streamgauge_slo_requests_total{result="missed"}[1h]))
          / (sum by (job) (rate(streamgauge_slo_requests_total[1h])) > 0)
      - record: job:streamgauge_slo_misses:ratio6h
        expr: |
          sum by (job) (rate(streamgauge_slo_requests_total{result="missed"}[6h]))
          / (sum by (job) (rate(streamgauge_slo_requests_total[6h])) > 0)
