{{- $part := dict "root" . "name" "worker" "labels" .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  podMetricsEndpoints: [{port: metrics, path: /metrics, interval: 60s, scrapeTimeout: 50s}]
  selector:
    matchLabels:
      {{- include "trimtab.selector" $part | nindent 6 }}
{{- end }}
{{- with .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  groups: {{ required "monitoring.rules must be a rule file's text, with `groups`" (fromYaml .).groups | toJson }}
{{- end }}
