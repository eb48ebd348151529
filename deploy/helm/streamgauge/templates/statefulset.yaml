{{- if and (gt (int .Values.replicas) 1) (not .Values.postgres) }}
{{- fail "replicas cannot share a SQLite ledger: set postgres: true, and STREAMGAUGE_LEDGER in the secret" }}
{{- end }}
# This is a StatefulSet so that a replacement pod gets its predecessor's volume, and stores what is left in the spool.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "streamgauge.name" . }}
  labels:
    {{- include "streamgauge.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "streamgauge.name" . }}-admin
  replicas: {{ .Values.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "streamgauge.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "streamgauge.labels" . | nindent 8 }}
      annotations:
        checksum/settings: {{ list .Values.config .Values.secrets | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # This covers the 5 s pause before SIGTERM, the drain, and 30 s to flush records.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 35 }}
      automountServiceAccountToken: false
      # Otherwise Kubernetes would add STREAMGAUGE_* variables for a Service named streamgauge.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: streamgauge
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve]
          envFrom:
            - secretRef:
                name: {{ include "streamgauge.secret" . }}
          env:
            - name: STREAMGAUGE_CONFIG
              value: /etc/streamgauge/streamgauge.toml
            {{- if .Values.postgres }}
            # Naming this key makes it required. Without it, each pod would silently start on its own SQLite ledger.
            - name: STREAMGAUGE_LEDGER
              valueFrom:
                secretKeyRef:
                  name: {{ include "streamgauge.secret" . }}
                  key: STREAMGAUGE_LEDGER
            {{- end }}
            {{- range $name, $value := .Values.env }}
            - name: {{ $name }}
              value: {{ $value | quote }}
            {{- end }}
          ports:
            - name: proxy
              containerPort: 7400
            - name: admin
              containerPort: 7401
          startupProbe:
            httpGet: { path: /healthz, port: admin }
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: admin }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: admin }
            periodSeconds: 5
            timeoutSeconds: 3
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          # New requests keep coming for a moment after a pod is removed from the Service.
          lifecycle:
            preStop:
              sleep:
                seconds: 5
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - name: config
              mountPath: /etc/streamgauge
              readOnly: true
            - name: state
              mountPath: /var/lib/streamgauge
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "streamgauge.name" . }}
        {{- if not .Values.persistence.enabled }}
        - name: state
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
  {{- if .Values.persistence.enabled }}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
  {{- end }}
