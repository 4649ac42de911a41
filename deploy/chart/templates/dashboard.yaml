{{- if (.Values.grafanaDashboard).enabled }}
{{- $labels := .Values.grafanaDashboard.labels | default dict }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ print (include "keyhaul.fullname" .) "-dashboard" | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "keyhaul.labels" . | fromYaml) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  keyhaul.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
