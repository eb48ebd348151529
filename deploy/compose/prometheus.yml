global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - /etc/prometheus/rules/*.rules.yml

scrape_configs:
  - job_name: streamgauge
    authorization:
      credentials_file: /run/secrets/admin_token
    static_configs:
      - targets: ["streamgauge-1:7401", "streamgauge-2:7401"]
