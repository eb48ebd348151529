apiVersion: v1
kind: Service
metadata:
  name: {{ include "streamgauge.name" . }}
  labels:
    {{- include "streamgauge.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "streamgauge.selector" . | nindent 4 }}
  ports:
    - name: proxy
      port: {{ .Values.service.port }}
      targetPort: proxy
---
# The admin port has its own Service, so that a load balancer never exposes it. Draining pods stay listed, to be scraped.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "streamgauge.name" . }}-admin
  labels:
    {{- include "streamgauge.labels" . | nindent 4 }}
    app.kubernetes.io/component: admin
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "streamgauge.selector" . | nindent 4 }}
  ports:
    - name: admin
      port: 7401
      targetPort: admin
