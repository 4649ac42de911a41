{{- $receives := or (.Values.receivers).enabled (.Values.receivers).aliasNamespace -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "keyhaul.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  selector:
    {{- include "keyhaul.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 3031, targetPort: metrics}
    {{- if or .Values.webhook.secretName $receives }}
    - {name: webhooks, port: 3032, targetPort: webhooks}
    {{- end }}
    {{- if $receives }}
    - {name: http, port: 80, targetPort: webhooks}
    {{- end }}
{{- with (.Values.receivers).aliasNamespace }}
---
# The name and port that Flux's routes point at. A Service can select pods only in its own namespace.
apiVersion: v1
kind: Service
metadata:
  name: webhook-receiver
  namespace: {{ quote . }}
  labels:
    {{- include "keyhaul.labels" $ | nindent 4 }}
spec:
  {{- if eq . $.Release.Namespace }}
  selector:
    {{- include "keyhaul.selector" $ | nindent 4 }}
  ports:
    - {name: http, port: 80, targetPort: webhooks}
  {{- else }}
  type: ExternalName
  externalName: {{ printf "%s.%s.svc.cluster.local" (include "keyhaul.fullname" $) $.Release.Namespace | quote }}
  ports:
    - {name: http, port: 80}
  {{- end }}
{{- end }}
