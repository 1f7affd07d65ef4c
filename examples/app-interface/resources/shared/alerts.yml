$schema: /openshift/prometheus-rule-1.yml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: basics
spec:
  groups:
  - name: basics
    rules:
    - alert: Down
      expr: up == 0
      annotations:
        summary: "{{ $labels.job }} is down"
    - record: job:up:sum
      expr: sum by (job) (up)
