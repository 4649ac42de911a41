{{- define "keyhaul.fullname" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- /* A Service's name must start with a letter. */ -}}
{{- and (contains "keyhaul" $name) (regexMatch "^[a-z]" $name) | ternary $name (print "keyhaul-" $name) -}}
{{- end }}

{{- define "keyhaul.syncName" -}}
{{- .Values.name | default (eq .Release.Name "keyhaul" | ternary "default" (.Release.Name | replace "." "-")) -}}
{{- end }}

{{- /* Unique in the cluster, for what lies outside the release's namespace. */ -}}
{{- define "keyhaul.roleName" -}}
keyhaul:{{ .Release.Namespace }}:{{ .Release.Name }}
{{- end }}

{{- define "keyhaul.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{- .Values.serviceAccount.name | default (include "keyhaul.fullname" .) -}}
{{- else -}}
{{- required "serviceAccount.name is needed when serviceAccount.create is false" .Values.serviceAccount.name -}}
{{- end -}}
{{- end }}

{{- define "keyhaul.selector" -}}
app.kubernetes.io/name: keyhaul
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "keyhaul.labels" -}}
{{ include "keyhaul.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service | quote }}
{{- end }}

{{- define "keyhaul.metadata" -}}
name: {{ include "keyhaul.fullname" . | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "keyhaul.labels" . | nindent 2 }}
{{- end }}

{{- /* In arguments and variables, Kubernetes expands $(NAME) and reads $$ as $. */ -}}
{{- define "keyhaul.literal" -}}
{{- . | replace "$" "$$" | toJson -}}
{{- end }}

{{- /* The public files, each under the name of the option that takes it. */ -}}
{{- define "keyhaul.trust" -}}
{{- $files := dict
  "known-hosts" .Values.git.knownHosts
  "git-gpg-key-import" .Values.signatures.pgpKeys
  "allowed-signers" .Values.signatures.allowedSigners
  "revoked-keys" .Values.signatures.revokedKeys -}}
{{- range $name, $text := $files }}{{ if not $text }}{{ $_ := unset $files $name }}{{ end }}{{ end -}}
{{- toJson $files -}}
{{- end }}

{{- define "keyhaul.checkValues" -}}
{{- if regexMatch "(?i)^(-|https?://[^/@]*:[^/]*@)" .Values.git.url -}}
{{- fail "git.url must be an address with no password: put that in the Secret that git.credentialsSecret names" -}}
{{- end -}}
{{- with .Values.signatures -}}
{{- if and (ne .mode "none") (not .pgpKeys) (not .allowedSigners) -}}
{{- fail "signatures.mode needs signatures.pgpKeys or signatures.allowedSigners" -}}
{{- else if and (eq .mode "none") (or .pgpKeys .allowedSigners .revokedKeys) -}}
{{- fail "signatures.mode is none, so the keys under signatures would check nothing" -}}
{{- end -}}
{{- end -}}
{{- if and .Values.namespaces .Values.defaultNamespace (not (has .Values.defaultNamespace .Values.namespaces)) -}}
{{- fail "defaultNamespace must be one of namespaces" -}}
{{- end -}}
{{- end }}
