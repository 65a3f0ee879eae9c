{{- if .Values.operator.enabled }}
{{- if not .Values.operator.namespaces }}
{{- fail "set operator.namespaces to the namespaces in which the targets run" }}
{{- end }}
{{- $account := printf "%s-operator" (include "trimtab.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "trimtab.name" . }}-operator
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
{{- range .Values.operator.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}
  namespace: {{ quote . }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [deployments, replicasets], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  {{- if not $.Values.operator.dryRun }}
  - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $account }}
  namespace: {{ quote . }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}
