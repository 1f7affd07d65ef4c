{{- if or .Values.page.tokenSecret .Values.page.access }}
{{- $own := .Values.page }}
{{- $part := dict "root" . "name" "page" }}
{{- $name := include "trimtab.name" $part }}
{{- $service := print $name "." .Release.Namespace }}
{{- $hosts := concat $own.hosts (list "localhost" $name $service (print $service ".svc") (print $service ".svc.cluster.local")) }}
{{- $_ := set $part "env" (dict "TRIMTAB_ALLOWED_HOSTS" (join "," $hosts)) }}
{{- $_ := set $part "secretEnv" dict }}
{{- with $own.tokenSecret }}{{ $_ := set $part.secretEnv "TRIMTAB_API_TOKEN" (dict "name" . "key" "token") }}{{ end }}
{{- with $own.oidcSecret }}{{ $_ := set $part.secretEnv "TRIMTAB_OIDC_CLIENT_SECRET" (dict "name" . "key" "secret") }}{{ end }}
{{- if and $own.access.oidc (not .Values.publicUrl) }}{{ fail "page.access.oidc needs publicUrl" }}{{ end }}
{{- if $own.access }}
{{- $_ := set $part.env "TRIMTAB_ACCESS" "/etc/trimtab/access.json" }}
{{- $_ := set $part "volumes" (list (dict "name" "access" "configMap" (dict "name" $name))) }}
{{- $_ := set $part "volumeMounts" (list (dict "name" "access" "mountPath" "/etc/trimtab")) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
data:
  access.json: {{ toJson $own.access | toJson }}
---
{{- end }}
{{ include "trimtab.serviceAccount" $part }}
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
      # The server reads its access file only when it starts.
      annotations: {{ merge (dict "trimtab/access" (toJson $own.access | sha256sum)) .Values.podAnnotations | toJson }}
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
