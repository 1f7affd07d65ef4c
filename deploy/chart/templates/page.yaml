{{- if .Values.page.tokenSecret }}
{{- $own := .Values.page }}
{{- $part := dict "root" . "name" "page" }}
{{- $name := include "trimtab.name" $part }}
{{- $service := print $name "." .Release.Namespace }}
{{- $hosts := concat $own.hosts (list "localhost" $name $service (print $service ".svc") (print $service ".svc.cluster.local")) }}
{{- $_ := set $part "env" (dict "TRIMTAB_ALLOWED_HOSTS" (join "," $hosts)) }}
{{- $_ := set $part "secretEnv" (dict "TRIMTAB_API_TOKEN" (dict "name" $own.tokenSecret "key" "token")) }}
{{- include "trimtab.serviceAccount" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  replicas: {{ $own.replicas }}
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
      automountServiceAccountToken: false
      containers:
        - args: [serve, --listen, "0.0.0.0:8080"]
          {{- include "trimtab.container" $part | nindent 10 }}
          ports: [{name: http, containerPort: 8080}]
          livenessProbe: {httpGet: {path: /healthz, port: http}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  ports: [{name: http, port: 8080, targetPort: http}]
  selector:
    {{- include "trimtab.selector" $part | nindent 4 }}
{{- end }}
