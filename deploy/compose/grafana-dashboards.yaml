apiVersion: 1
providers:
  - name: streamgauge
    type: file
    options:
      path: /etc/grafana/dashboards
