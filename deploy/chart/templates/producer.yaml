{{- if .Values.producer.repository }}
{{- $own := .Values.producer }}
{{- $part := dict "root" . "name" "producer" "env" (dict "TRIMTAB_SECRETS" .Values.secrets) }}
{{- $args := list "follow" $own.repository "--branch" $own.ref "--path" $own.path "--listen" "0.0.0.0:8080" }}
{{- $args = concat $args (list "--interval" (print (int $own.fetchSeconds) "s") "--reapply" (print (int $own.reapplySeconds) "s")) }}
{{- with $own.credentialsSecret }}
{{- $_ := set $part "volumes" (list (dict "name" "git" "secret" (dict "secretName" .))) }}
{{- $_ := set $part "volumeMounts" (list (dict "name" "git" "mountPath" "/etc/trimtab/git")) }}
{{- $args = concat $args (list "--credentials" "/etc/trimtab/git") }}
{{- end }}
{{- with $own.webhookSecret }}
{{- $_ := set $part "secretEnv" (dict "TRIMTAB_WEBHOOK_SECRET" (dict "name" . "key" "secret")) }}
{{- end }}
{{- include "trimtab.serviceAccount" $part }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  replicas: 1
  # Two would overtake each other's applies.
  strategy: {type: Recreate}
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
      containers:
        - args:
            {{- range concat $args $own.args }}
            - {{ include "trimtab.text" . }}
            {{- end }}
          {{- include "trimtab.container" $part | nindent 10 }}
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 5}
{{- if $own.webhookSecret }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  # The Pod is unready while the branch is broken, and must still hear of the commit that mends it.
  publishNotReadyAddresses: true
  ports: [{name: http, port: 8080, targetPort: http}]
  selector:
    {{- include "trimtab.selector" $part | nindent 4 }}
{{- end }}
{{- end }}
