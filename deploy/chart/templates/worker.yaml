{{- $env := dict
  "TRIMTAB_SECRETS" .Values.secrets
  "TRIMTAB_LISTEN" "0.0.0.0:9090"
  "TRIMTAB_JOBS" (print "in-cluster/" (include "trimtab.jobsNamespace" .))
  "TRIMTAB_OUTPUTS_IMAGE" (include "trimtab.image" .) }}
{{- $part := dict "root" . "name" "worker" "env" $env }}
{{- with .Values.worker.notifySecret }}
{{- $_ := set $part "secretEnv" (dict
  "TRIMTAB_NOTIFY" (dict "name" . "key" "urls")
  "TRIMTAB_NOTIFY_SECRET" (dict "name" . "key" "secret" "optional" true)) }}
{{- end }}
{{- include "trimtab.serviceAccount" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.worker.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "trimtab.selector" $part | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "trimtab.selector" $part | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      {{- include "trimtab.pod" $part | nindent 6 }}
      # A delivery takes 30 seconds at most. Jobs outlive their worker.
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "trimtab.selector" $part | nindent 14 }}
      containers:
        - args: [worker]
          {{- include "trimtab.container" $part | nindent 10 }}
          ports: [{name: metrics, containerPort: 9090}]
          livenessProbe: {httpGet: {path: /healthz, port: metrics}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: metrics}, timeoutSeconds: 5}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .Values.worker.maxUnavailable }}
  # In a store's outage no worker is ready, and that must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "trimtab.selector" $part | nindent 6 }}
