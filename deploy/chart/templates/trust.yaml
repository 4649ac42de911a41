{{- with include "keyhaul.trust" . | fromJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "keyhaul.metadata" $ | nindent 2 }}
data: {{ toJson . }}
{{- end }}
