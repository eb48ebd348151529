# This scrapes one streamgauge on this machine: prometheus --config.file deploy/monitoring/prometheus/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - "*.rules.yml"

scrape_configs:
  # List every replica, and not a load balancer in front of them.
  - job_name: streamgauge
    static_configs:
      - targets: ["127.0.0.1:7401"]
    # If the admin listener has a token, uncomment these lines:
    # authorization:
    #   credentials_file: /etc/prometheus/streamgauge-token
