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
    {{- if .Values.webhook.secretName }}
    - {name: webhooks, port: 3032, targetPort: webhooks}
    {{- end }}
