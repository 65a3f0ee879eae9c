{{- $prometheus := .Values.prometheus }}
{{- if contains "@" $prometheus.url }}
{{- fail "keep a URL with a password in prometheus.secret, and name its key in prometheus.urlKey" }}
{{- end }}
{{- if ne (empty $prometheus.secret) (empty (or $prometheus.urlKey $prometheus.tokenKey)) }}
{{- fail "prometheus.secret goes together with prometheus.urlKey or prometheus.tokenKey" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "trimtab.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "trimtab.serviceSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trimtab.labels" . | nindent 8 }}
      annotations:
        # The file is read at start, so a change has to replace the pods.
        checksum/telemetry: {{ toYaml .Values.telemetry | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "trimtab.pod" . | nindent 6 }}
      automountServiceAccountToken: false
      # Requests under way get 25 s.
      terminationGracePeriodSeconds: 35
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "trimtab.serviceSelector" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: trimtab
          {{- include "trimtab.container" . | nindent 10 }}
          args: [serve]
          ports:
            - {name: http, containerPort: 8080}
          env:
            - {name: TRIMTAB_LISTEN, value: "0.0.0.0:8080"}
            - {name: TRIMTAB_LOG_JSON, value: "true"}
            - {name: TRIMTAB_TOKEN_DIR, value: /etc/trimtab/tokens}
            - name: DATABASE_URL
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.database.secret }}, key: {{ quote .Values.database.key }}}
            {{- if $prometheus.urlKey }}
            - name: TRIMTAB_PROMETHEUS_URL
              valueFrom:
                secretKeyRef: {name: {{ quote $prometheus.secret }}, key: {{ quote $prometheus.urlKey }}}
            {{- else if $prometheus.url }}
            - {name: TRIMTAB_PROMETHEUS_URL, value: {{ quote $prometheus.url }}}
            {{- end }}
            {{- if $prometheus.tokenKey }}
            - {name: TRIMTAB_PROMETHEUS_TOKEN_FILE, value: /etc/trimtab/prometheus/token}
            {{- end }}
            {{- with $prometheus.headers }}
            - name: TRIMTAB_PROMETHEUS_HEADERS
              value: |
                {{- range $name, $value := . }}
                {{ $name }}: {{ $value }}
                {{- end }}
            {{- end }}
            {{- if .Values.telemetry.groups }}
            - {name: TRIMTAB_TELEMETRY, value: /etc/trimtab/telemetry/telemetry.yaml}
            {{- end }}
            {{- if .Values.caBundle.configMap }}
            - {name: SSL_CERT_FILE, value: /etc/trimtab/ca/ca.crt}
            # Alone, that file would replace the system's roots.
            - {name: SSL_CERT_DIR, value: /etc/ssl/certs}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # The port opens only after the migrations and the first snapshot.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          # Lets the Service stop sending requests here before the port closes.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tokens, mountPath: /etc/trimtab/tokens, readOnly: true}
            {{- if $prometheus.tokenKey }}
            - {name: prometheus, mountPath: /etc/trimtab/prometheus, readOnly: true}
            {{- end }}
            {{- if .Values.telemetry.groups }}
            - {name: telemetry, mountPath: /etc/trimtab/telemetry, readOnly: true}
            {{- end }}
            {{- if .Values.caBundle.configMap }}
            - {name: ca, mountPath: /etc/trimtab/ca, readOnly: true}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: {{ quote .Values.tmpSizeLimit }}}
        - name: tokens
          secret: {secretName: {{ quote .Values.tokens.secret }}}
        {{- if $prometheus.tokenKey }}
        - name: prometheus
          secret:
            secretName: {{ quote $prometheus.secret }}
            items: [{key: {{ quote $prometheus.tokenKey }}, path: token}]
        {{- end }}
        {{- if .Values.telemetry.groups }}
        - name: telemetry
          configMap: {name: {{ include "trimtab.name" . }}-telemetry}
        {{- end }}
        {{- if .Values.caBundle.configMap }}
        - name: ca
          configMap:
            name: {{ quote .Values.caBundle.configMap }}
            items: [{key: {{ quote .Values.caBundle.key }}, path: ca.crt}]
        {{- end }}
