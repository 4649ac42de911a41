{{- /* A role and its binding. With no namespace, they are for the whole cluster. */}}
{{- define "keyhaul.grant" }}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "keyhaul.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "keyhaul.serviceAccount" .root | quote }}
    namespace: {{ quote .root.Release.Namespace }}
{{- end }}

{{- /* Discovery needs no rule: Kubernetes opens it to every account. */}}
{{- define "keyhaul.stateRules" }}
rules:
  # The inventory and the deploy key. A large inventory's pieces have random names.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ print "keyhaul-" (include "keyhaul.syncName" .) | quote }}]
    verbs: [get, update, patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "keyhaul.roleName" . }}
{{- $state := (include "keyhaul.stateRules" . | fromYaml).rules }}
{{- include "keyhaul.grant" (dict "root" . "name" (print $name ":state") "namespace" .Release.Namespace "rules" $state) }}
{{- range .Values.namespaces | default (list "") }}
{{- include "keyhaul.grant" (dict "root" $ "name" $name "namespace" . "rules" $.Values.rbac.rules) }}
{{- end }}
{{- end }}
