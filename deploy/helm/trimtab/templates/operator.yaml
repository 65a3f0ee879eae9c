{{- if .Values.operator.enabled }}
{{- $operator := .Values.operator }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "trimtab.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  # There is no leader election, so two must not run at once.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "trimtab.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trimtab.operatorSelector" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "trimtab.pod" . | nindent 6 }}
      serviceAccountName: {{ include "trimtab.name" . }}-operator
      containers:
        - name: operator
          {{- include "trimtab.container" . | nindent 10 }}
          args:
            - operate
            - --interval-s={{ $operator.intervalSeconds }}
            {{- range $operator.namespaces }}
            - --namespace={{ . }}
            {{- end }}
            {{- range $operator.gatewayNamespaces }}
            - --gateway-namespace={{ . }}
            {{- end }}
            {{- if $operator.dryRun }}
            - --dry-run
            {{- end }}
          env:
            - {name: TRIMTAB_URL, value: {{ include "trimtab.url" . | quote }}}
            - {name: TRIMTAB_LOG_JSON, value: "true"}
            - name: TRIMTAB_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ quote $operator.token.secret }}, key: {{ quote $operator.token.key }}}
          resources: {{- toYaml $operator.resources | nindent 12 }}
{{- end }}
