{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "trimtab.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # Makes the job "trimtab" under any release name, as the alerts expect.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "trimtab.serviceSelector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.serviceMonitor.interval }}
      authorization:
        credentials:
          name: {{ quote .Values.serviceMonitor.token.secret }}
          key: {{ quote .Values.serviceMonitor.token.key }}
{{- end }}
