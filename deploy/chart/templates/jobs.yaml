{{- $namespace := include "trimtab.jobsNamespace" . }}
{{- $worker := dict "root" . "name" "worker" "namespace" $namespace }}
{{- $outputs := dict "root" . "name" "outputs" "namespace" $namespace }}
{{- if .Values.jobs.createNamespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ toJson $namespace }}
  # It holds running Jobs and the accounts' credentials.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
{{- if .Values.jobs.createServiceAccounts }}
{{- range without .Values.jobs.serviceAccounts "default" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ toJson . }}, namespace: {{ toJson $namespace }}}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "trimtab.metadata" $worker | nindent 2 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "trimtab.metadata" $worker | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "trimtab.name" $worker | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "trimtab.name" $worker | quote }}, namespace: {{ quote .Release.Namespace }}}
{{- with .Values.jobs.serviceAccounts }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "trimtab.metadata" $outputs | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "trimtab.metadata" $outputs | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "trimtab.name" $outputs | quote }}}
subjects:
  {{- range . }}
  - {kind: ServiceAccount, name: {{ toJson . }}, namespace: {{ toJson $namespace }}}
  {{- end }}
{{- end }}
