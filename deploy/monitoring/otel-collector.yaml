# An OpenTelemetry Collector for streamgauge's spans. It prints them; add your trace store to `exporters`.
receivers:
  otlp:
    protocols:
      # These addresses are for a container. On a host, listen on 127.0.0.1 or add TLS.
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # Over this limit the Collector refuses spans, which streamgauge counts in streamgauge_dropped_total{sink="spans"}.
  memory_limiter:
    check_interval: 1s
    limit_mib: 512
  batch: {}

exporters:
  debug: {}
  # otlp:
  #   endpoint: tempo.example.com:4317

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter, batch]
      exporters: [debug]
