{{- if not .Values.existingSecret }}
{{- if and .Values.postgres (not .Values.secrets.STREAMGAUGE_LEDGER) }}
{{- fail "postgres: true needs a postgres:// URL as STREAMGAUGE_LEDGER, in secrets or in existingSecret" }}
{{- end }}
{{- /* An upgrade keeps the token that was generated before. */}}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (include "streamgauge.name" .) | default dict }}
{{- $token := dig "data" "STREAMGAUGE_ADMIN_TOKEN" (randAlphaNum 40 | b64enc) $installed | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "streamgauge.name" . }}
  labels:
    {{- include "streamgauge.labels" . | nindent 4 }}
data:
  {{- range $name, $value := merge (dict) .Values.secrets (dict "STREAMGAUGE_ADMIN_TOKEN" $token) }}
  {{ $name }}: {{ $value | toString | b64enc | quote }}
  {{- end }}
{{- end }}
