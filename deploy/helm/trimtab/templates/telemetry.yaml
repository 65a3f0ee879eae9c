{{- if .Values.telemetry.groups }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "trimtab.name" . }}-telemetry
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
data:
  telemetry.yaml: | {{- toYaml .Values.telemetry | nindent 4 }}
{{- end }}
