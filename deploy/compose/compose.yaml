# Two replicas on one PostgreSQL ledger, with Prometheus, Grafana and an OpenTelemetry Collector.
# Every port is published on loopback only. docs/deployment.md says how to start the stack.
name: streamgauge

x-replica: &replica
  image: streamgauge:0.2.0
  environment:
    STREAMGAUGE_CONFIG: /etc/streamgauge/streamgauge.toml
    STREAMGAUGE_LEDGER: postgres://streamgauge:${POSTGRES_PASSWORD:?set it to letters and digits}@postgres/streamgauge?sslmode=disable
    STREAMGAUGE_ADMIN_TOKEN: ${STREAMGAUGE_ADMIN_TOKEN:?set it to a long random string}
    OTEL_EXPORTER_OTLP_ENDPOINT: http://collector:4318
  extra_hosts:
    - host.docker.internal:host-gateway
  depends_on:
    postgres:
      condition: service_healthy
  # This must exceed drain_timeout, to leave time to flush records.
  stop_grace_period: 150s
  restart: unless-stopped
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  streamgauge-1:
    <<: *replica
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7401:7401"]
    volumes:
      - ./streamgauge.toml:/etc/streamgauge/streamgauge.toml:ro
      - spool-1:/var/lib/streamgauge

  streamgauge-2:
    <<: *replica
    # The first replica builds the image.
    pull_policy: never
    ports: ["127.0.0.1:7410:7400", "127.0.0.1:7411:7401"]
    volumes:
      - ./streamgauge.toml:/etc/streamgauge/streamgauge.toml:ro
      - spool-2:/var/lib/streamgauge

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: streamgauge
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    healthcheck:
      # Check over TCP, because the temporary server that initialises the database listens only on its Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=streamgauge]
      interval: 2s
      retries: 30
    volumes:
      - ledger:/var/lib/postgresql/data
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    secrets: [admin_token]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/prometheus:/etc/prometheus/rules:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it to a password for the user admin}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ./grafana-dashboards.yaml:/etc/grafana/provisioning/dashboards/streamgauge.yaml:ro
      - ../monitoring/grafana:/etc/grafana/dashboards:ro
    restart: unless-stopped

  collector:
    image: otel/opentelemetry-collector:0.135.0
    volumes:
      - ../monitoring/otel-collector.yaml:/etc/otelcol/config.yaml:ro
    restart: unless-stopped

secrets:
  admin_token:
    environment: STREAMGAUGE_ADMIN_TOKEN

volumes:
  ledger:
  prometheus:
  spool-1:
  spool-2:
