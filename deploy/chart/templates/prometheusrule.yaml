{{- if (.Values.prometheusRule).enabled }}
{{- $rule := .Values.prometheusRule }}
{{- $ours := printf "job=%q, namespace=%q" (include "keyhaul.fullname" .) .Release.Namespace }}
{{- $sync := printf "%s/%s" .Release.Namespace (include "keyhaul.syncName" .) }}
{{- $unit := "max by (job, namespace, unit, unit_namespace, cluster)" }}
{{- $for := $rule.for | default "10m" }}
{{- /* No rule keeps the label of a pod, so a handover does not start its clock again. */}}
{{- $alerts := list
  (list "KeyhaulNoLeader" "critical" "5m"
    (printf "absent(keyhaul_leader{%s} == 1)" $ours)
    "No replica syncs" "Read the log of the agent's pods.")
  (list "KeyhaulFetchFailing" "warning" $for
    (printf "max by (job, namespace) (flux_git_ready{%s}) == 0" $ours)
    "The repository cannot be fetched" "New commits are not deployed. `keyhaul status` says why.")
  (list "KeyhaulSyncFailing" "warning" $for
    (printf "max by (job, namespace) (keyhaul_errors{%s}) > 0" $ours)
    "The sync has errors" "`keyhaul status` lists them.")
  (list "KeyhaulUnitFailed" "warning" $for
    (printf "%s (keyhaul_unit_state{%s, state=\"failed\"})" $unit $ours)
    "{{ $labels.unit }} has failed" "`keyhaul status {{ $labels.unit }}` says why.")
  (list "KeyhaulUnitUnhealthy" "warning" $for
    (printf "%s (keyhaul_unit_health{%s, health=~\"unhealthy|missing\"})" $unit $ours)
    "{{ $labels.unit }} is not healthy" "`keyhaul status {{ $labels.unit }}` says why.")
  (list "KeyhaulUnitPinned" "warning" "24h"
    (printf "%s (keyhaul_unit_pinned{%s})" $unit $ours)
    "{{ $labels.unit }} has been pinned for a day" "It takes no commit until `keyhaul resume {{ $labels.unit }}`.")
  (list "KeyhaulUnitStalled" "warning" "1h"
    (printf "%s (keyhaul_unit_state{%s, state=~\"running|blocked\"})" $unit $ours)
    "{{ $labels.unit }} has been waiting for an hour" "`keyhaul status {{ $labels.unit }}` says for what.")
  (list "KeyhaulClusterUnreachable" "warning" $for
    (printf "max by (job, namespace, cluster) (keyhaul_cluster_connected{%s}) == 0" $ours)
    "The cluster {{ $labels.cluster }} is not being synced" "`keyhaul status` says why.")
  (list "KeyhaulImageAutomationFailing" "warning" "1h"
    (printf "max by (job, namespace) (keyhaul_image_errors{%s}) > 0" $ours)
    "New images are not being rolled out" "The warnings of the status page say why.")
}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "keyhaul.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (include "keyhaul.labels" . | fromYaml) ($rule.labels | default dict) | toJson }}
spec:
  groups:
    - name: keyhaul
      rules:
        {{- range $alerts }}
        {{- if not (has (index . 0) ($rule.without | default list)) }}
        - alert: {{ index . 0 }}
          labels: {{ merge (dict) ($rule.alertLabels | default dict) (dict "severity" (index . 1) "sync" $sync) | toJson }}
          for: {{ index . 2 | quote }}
          expr: {{ index . 3 | quote }}
          annotations:
            summary: {{ index . 4 | quote }}
            description: {{ index . 5 | quote }}
        {{- end }}
        {{- end }}
{{- end }}
