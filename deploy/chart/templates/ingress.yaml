{{- if .Values.page.ingress.enabled }}
{{- $own := .Values.page }}
{{- $part := dict "root" . "name" "page" }}
{{- if not (and (or $own.tokenSecret $own.access) $own.hosts) }}{{ fail "page.ingress needs page.hosts, and page.access or page.tokenSecret" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
  annotations: {{ toJson $own.ingress.annotations }}
spec:
  {{- with $own.ingress.className }}
  ingressClassName: {{ toJson . }}
  {{- end }}
  {{- with $own.ingress.tlsSecret }}
  tls: [{secretName: {{ toJson . }}, hosts: {{ toJson $own.hosts }}}]
  {{- end }}
  rules:
    {{- range $own.hosts }}
    - host: {{ toJson . }}
      http:
        paths:
          {{- if and $.Values.producer.repository $.Values.producer.webhookSecret }}
          - path: /webhook
            pathType: Exact
            backend: {service: {name: {{ include "trimtab.name" (dict "root" $ "name" "producer") | quote }}, port: {name: http}}}
          {{- end }}
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ include "trimtab.name" $part | quote }}, port: {name: http}}}
    {{- end }}
{{- end }}
