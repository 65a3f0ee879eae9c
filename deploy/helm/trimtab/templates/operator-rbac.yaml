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
{{- $operator := .Values.operator }}
{{- $writes := not $operator.dryRun }}
{{- /* An upgrade with --reuse-values does not bring the defaults of new values. */}}
{{- $gateways := $operator.gatewayNamespaces | default list }}
{{- $scales := ne (toString $operator.setsReplicas) "false" }}
{{- range concat $operator.namespaces $gateways | uniq }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $account }}
  namespace: {{ quote . }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
rules:
  {{- if or $operator.readsPods (has . $gateways) }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  {{- end }}
  {{- if has . $operator.namespaces }}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  {{- if $scales }}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
  {{- if $writes }}
  - {apiGroups: [apps], resources: [deployments], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- range $operator.otherKinds }}
  {{- $kind := splitn "." 2 . }}
  - {apiGroups: [{{ quote ($kind._1 | default "") }}], resources: [{{ $kind._0 }}, {{ $kind._0 }}/scale], verbs: [get]}
  {{- if and $writes $scales }}
  - {apiGroups: [{{ quote ($kind._1 | default "") }}], resources: [{{ $kind._0 }}/scale], verbs: [patch]}
  {{- end }}
  {{- end }}
  {{- with $operator.routes }}
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    resourceNames: {{ toJson . }}
    verbs: [get{{ if $writes }}, patch{{ end }}]
  {{- end }}
  {{- if $writes }}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  {{- end }}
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
