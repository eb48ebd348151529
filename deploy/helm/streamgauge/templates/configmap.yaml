apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "streamgauge.name" . }}
  labels:
    {{- include "streamgauge.labels" . | nindent 4 }}
data:
  streamgauge.toml: |
    listen = "0.0.0.0:7400"
    admin_listen = "0.0.0.0:7401"
    drain_timeout = "{{ int .Values.drainSeconds }}s"
    {{- .Values.config | nindent 4 }}
