{{- if .Values.keda.enabled }}
{{- $part := dict "root" . "name" "worker" }}
{{- $keda := .Values.keda }}
{{- if gt (int $keda.minReplicas) (int $keda.maxReplicas) }}{{ fail "keda.minReplicas is above keda.maxReplicas" }}{{ end }}
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  {{- if .Values.queue }}
  podIdentity:
    provider: aws
    {{- with $keda.sqs.roleArn }}
    roleArn: {{ toJson . }}
    {{- end }}
  {{- else if $keda.postgres.schema }}
  secretTargetRef:
    - {parameter: connection, name: {{ toJson .Values.queueSecret }}, key: {{ toJson $keda.postgres.urlKey }}}
  {{- else }}
  secretTargetRef:
    - {parameter: host, name: {{ toJson .Values.queueSecret }}, key: url}
  {{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "trimtab.metadata" $part | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "trimtab.name" $part | quote }}}
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas }}
  # The background lane is left out: drift checks can wait.
  triggers:
    - authenticationRef: {name: {{ include "trimtab.name" $part | quote }}}
      {{- if .Values.queue }}
      type: aws-sqs-queue
      metadata:
        queueURL: {{ required "KEDA needs keda.sqs.queueURL" $keda.sqs.queueURL | toJson }}
        awsRegion: {{ required "KEDA needs keda.sqs.region" $keda.sqs.region | toJson }}
        queueLength: {{ int $keda.messagesPerWorker | quote }}
      {{- else if $keda.postgres.schema }}
      type: postgresql
      metadata:
        query: {{ printf "SELECT count(*) FROM %q.messages WHERE lane = 'foreground'" $keda.postgres.schema | toJson }}
        targetQueryValue: {{ int $keda.messagesPerWorker | quote }}
      {{- else }}
      type: rabbitmq
      metadata:
        protocol: amqp
        queueName: {{ required "KEDA needs keda.rabbitmq.queueName or keda.postgres.schema" $keda.rabbitmq.queueName | toJson }}
        mode: QueueLength
        value: {{ int $keda.messagesPerWorker | quote }}
      {{- end }}
{{- end }}
