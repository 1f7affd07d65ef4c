{{/* Where a template takes a `part`, that is (dict "root" $ "name" "worker"), or "producer" or "page". */}}

{{- define "trimtab.name" -}}
{{ .root.Release.Name }}-{{ .name }}
{{- end }}

{{- define "trimtab.selector" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{/* A part's, with `namespace` and `labels` if they are given. */}}
{{- define "trimtab.metadata" -}}
name: {{ include "trimtab.name" . | quote }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
labels:
  {{- include "trimtab.selector" . | nindent 2 }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "trimtab.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion -}}
{{ .Values.image.repository }}{{ hasPrefix "sha256:" $tag | ternary "@" ":" }}{{ $tag }}
{{- end }}

{{- define "trimtab.jobsNamespace" -}}
{{- $namespace := .Values.jobs.namespace | default (print .Release.Name "-jobs") -}}
{{- if eq $namespace .Release.Namespace -}}
{{- fail "jobs.namespace must not be the release's own: modules can write any Secret in theirs" -}}
{{- end -}}
{{ $namespace }}
{{- end }}

{{/* Kubernetes would expand $(NAME) in a variable or an argument. */}}
{{- define "trimtab.text" -}}
{{ toString . | replace "$" "$$" | toJson }}
{{- end }}
