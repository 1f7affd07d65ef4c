{{/* What the three parts have in common. A part may add `env`, `secretEnv`, `volumes` and `volumeMounts`. */}}

{{- define "trimtab.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "trimtab.metadata" . | nindent 2 }}
  annotations: {{ toJson (get .root.Values .name).serviceAccountAnnotations }}
{{- end }}

{{- define "trimtab.pod" -}}
{{- $all := .root.Values }}{{ $own := get $all .name -}}
serviceAccountName: {{ include "trimtab.name" . | quote }}
# A Service's variables would start with TRIMTAB_, as settings do.
enableServiceLinks: false
securityContext: {{ toJson $all.podSecurityContext }}
nodeSelector: {{ toJson $all.nodeSelector }}
tolerations: {{ toJson $all.tolerations }}
{{- with $all.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ toJson . }}
  {{- end }}
{{- end }}
volumes:
  - {name: tmp, emptyDir: {}}
  {{- range concat (.volumes | default list) $all.volumes ($own.volumes | default list) }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "trimtab.container" -}}
{{- $all := .root.Values }}{{ $own := get $all .name -}}
{{- if eq (empty $all.queue) (empty $all.queueSecret) }}{{ fail "set either queue or queueSecret" }}{{ end -}}
{{- $env := dict "HOME" "/tmp" "TRIMTAB_HOME" "/tmp/trimtab" -}}
{{- with $all.publicUrl }}{{ $_ := set $env "TRIMTAB_PUBLIC_URL" . }}{{ end -}}
{{- $secretEnv := .secretEnv | default dict -}}
{{- if eq (empty $all.store) (empty $all.storeSecret) }}{{ fail "set either store or storeSecret" }}{{ end -}}
{{- if $all.store }}{{ $_ := set $env "TRIMTAB_STORE" $all.store }}
{{- else }}{{ $_ := set $secretEnv "TRIMTAB_STORE" (dict "name" $all.storeSecret "key" "url") }}{{ end -}}
{{- if $all.queue }}{{ $_ := set $env "TRIMTAB_QUEUE" $all.queue }}
{{- else }}{{ $_ := set $secretEnv "TRIMTAB_QUEUE" (dict "name" $all.queueSecret "key" "url") }}{{ end -}}
name: {{ .name }}
image: {{ include "trimtab.image" .root | toJson }}
imagePullPolicy: {{ $all.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
resources: {{ toJson $own.resources }}
env:
  {{- range $name, $value := mergeOverwrite $env .env $all.env ($own.env | default dict) }}
  - {name: {{ toJson $name }}, value: {{ include "trimtab.text" $value }}}
  {{- end }}
  {{- range $name, $key := $secretEnv }}
  - {name: {{ $name }}, valueFrom: {secretKeyRef: {{ toJson $key }}}}
  {{- end }}
{{- with concat $all.envFrom ($own.envFrom | default list) }}
envFrom: {{ toJson . }}
{{- end }}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- range concat (.volumeMounts | default list) $all.volumeMounts ($own.volumeMounts | default list) }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
