{{- if .Values.httpRoute.enabled }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: {{ include "streamgauge.name" . }}
  labels:
    {{- include "streamgauge.labels" . | nindent 4 }}
spec:
  parentRefs:
    {{- if not .Values.httpRoute.parentRefs }}
    {{- fail "httpRoute.enabled needs httpRoute.parentRefs, such as [{name: my-gateway}]" }}
    {{- end }}
    {{- toYaml .Values.httpRoute.parentRefs | nindent 4 }}
  {{- with .Values.httpRoute.hostnames }}
  hostnames:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  rules:
    - backendRefs:
        - name: {{ include "streamgauge.name" . }}
          port: {{ .Values.service.port }}
      {{- with .Values.httpRoute.timeout }}
      timeouts:
        request: {{ . | quote }}
      {{- end }}
{{- end }}
