{{- if .Values.producer.repository }}
{{- $own := .Values.producer }}
{{- $script := .Files.Get "files/follow.sh" }}
{{- $env := dict
  "TRIMTAB_SECRETS" .Values.secrets
  "FOLLOW_REPOSITORY" $own.repository
  "FOLLOW_REF" $own.ref
  "FOLLOW_PATH" $own.path
  "FOLLOW_FETCH_SECONDS" (int $own.fetchSeconds)
  "FOLLOW_REAPPLY_SECONDS" (int $own.reapplySeconds) }}
{{- $part := dict "root" . "name" "producer" "env" $env }}
{{- $volumes := list (dict "name" "script" "configMap" (dict "name" (include "trimtab.name" $part))) }}
{{- $mounts := list (dict "name" "script" "mountPath" "/etc/trimtab/script") }}
{{- with $own.credentialsSecret }}
{{- $volumes = append $volumes (dict "name" "git" "secret" (dict "secretName" .)) }}
{{- $mounts = append $mounts (dict "name" "git" "mountPath" "/etc/trimtab/git") }}
{{- $_ := set $env "FOLLOW_CREDENTIALS" "/etc/trimtab/git" }}
{{- end }}
{{- $part = merge $part (dict "volumes" $volumes "volumeMounts" $mounts) }}
{{- include "trimtab.serviceAccount" $part }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
data:
  follow.sh: |
    {{- $script | trim | nindent 4 }}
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
      annotations: {{ merge (dict "trimtab/script" (sha256sum $script)) .Values.podAnnotations | toJson }}
    spec:
      {{- include "trimtab.pod" $part | nindent 6 }}
      containers:
        - command:
            - bash
            - /etc/trimtab/script/follow.sh
            {{- range $own.args }}
            - {{ include "trimtab.text" . }}
            {{- end }}
          {{- include "trimtab.container" $part | nindent 10 }}
          readinessProbe: {exec: {command: [test, -e, /tmp/follow/applied]}}
{{- end }}
