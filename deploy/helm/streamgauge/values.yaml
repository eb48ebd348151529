image:
  # Build deploy/Dockerfile and push it where the cluster can pull it.
  repository: streamgauge
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# More than one needs `postgres: true`.
replicas: 1
# Keep the ledger in the PostgreSQL that the secret's STREAMGAUGE_LEDGER names, not in SQLite on the pod's volume.
postgres: false

# The configuration file, without `listen`, `admin_listen`, `ledger` and `drain_timeout`, which the chart sets.
# Leave [tls] out too, and end TLS at the Ingress.
config: |
  [backends.engine]
  url = "http://engine:8000/v1"

# Each key of the secret becomes a variable: STREAMGAUGE_ADMIN_TOKEN, STREAMGAUGE_LEDGER, and those that `config` names.
# Name a secret of your own, or give the values here. An admin token is generated if `secrets` has none.
existingSecret: ""
secrets: {}
# Further variables, such as OTEL_EXPORTER_OTLP_ENDPOINT, as NAME: value.
env: {}

# How long streams may go on once a pod is told to stop.
drainSeconds: 300

# Holds the spool, and the SQLite ledger. Without it, both are lost with the pod.
persistence:
  enabled: true
  size: 10Gi
  storageClass: ""

service:
  type: ClusterIP
  port: 7400

ingress:
  enabled: false
  className: nginx
  host: llm.example.com
  tlsSecret: ""
  # For ingress-nginx. Another controller needs its own words for the same things.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

# There is no CPU limit, because a throttled proxy stalls the streams that it measures.
resources:
  requests:
    cpu: 500m
    memory: 256Mi
  limits:
    memory: 2Gi

podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
# For files that `config` names, such as a private CA.
extraVolumes: []
extraVolumeMounts: []
