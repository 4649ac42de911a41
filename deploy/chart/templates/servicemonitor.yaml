{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "keyhaul.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "keyhaul.labels" . | fromYaml) (.Values.serviceMonitor.labels | default dict) | toJson }}
spec:
  selector:
    matchLabels:
      {{- include "keyhaul.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
{{- end }}
