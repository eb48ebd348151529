image:
  # Build deploy/Dockerfile and push it where the cluster can pull it.
  repository: streamgauge
  tag: "" # defaults to the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: []

# With one replica, every upgrade and every change of `config` is an outage: the old pod refuses new requests while it drains,
# for up to `drainSeconds`, and only then does the new one start. Two replicas have no outage, and need `postgres: true`.
replicas: 1
# If true, the ledger is the PostgreSQL database in the secret's STREAMGAUGE_LEDGER. If false, it is SQLite on the pod's volume.
postgres: false

# This is the configuration file. Leave out `listen`, `admin_listen`, `ledger` and `drain_timeout`, which the chart sets.
# Leave out [tls] too, and terminate TLS at the Ingress or the Gateway.
config: |
  [backends.engine]
  url = "http://engine:8000/v1"

# Each key of the secret becomes an environment variable: STREAMGAUGE_ADMIN_TOKEN, STREAMGAUGE_LEDGER, and any that `config` names.
# Name your own secret in `existingSecret`, or give the values in `secrets`. An admin token is generated if `secrets` has none.
existingSecret: ""
secrets: {}
# Add other environment variables, such as OTEL_EXPORTER_OTLP_ENDPOINT, as NAME: value.
env: {}

# Streams may continue for this long after a pod is told to stop.
drainSeconds: 300

# This volume holds the spool and the SQLite ledger. Without it, both are lost with the pod.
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
  # These annotations are for ingress-nginx. With another controller, set its equivalents.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-http-version: "1.1"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-send-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m

# This is a Gateway API route, for use in place of the Ingress.
httpRoute:
  enabled: false
  # These name the Gateway, such as [{name: public, namespace: gateways}].
  parentRefs: []
  hostnames: []
  # This limits a whole response. Some gateways cut a stream after 15 s without it. Set it to "" if yours lacks timeouts.
  timeout: 1h

# This needs the Prometheus Operator.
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
# Use these to mount files that `config` names, such as a private CA.
extraVolumes: []
extraVolumeMounts: []
