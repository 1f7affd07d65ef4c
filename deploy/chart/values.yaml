image:
  # Required. Build it from deploy/Dockerfile. It also returns the Jobs' outputs.
  repository: ""
  # A tag, or sha256:…. Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Give one of these: dynamodb://TABLE, or the name of a Secret whose key `url` is postgres://….
store: ""
storeSecret: ""
# Give one of these: sqs://NAME, or the name of a Secret whose key `url` is amqp[s]://…?queue=NAME or postgres://….
queue: ""
queueSecret: ""
# Required: vault://MOUNT. A file would be lost with its Pod, and sensitive outputs with it.
secrets: ""
# The address at which people reach the page, for sign-ins and for links in notifications.
publicUrl: ""

# For every Pod. `worker`, `producer` and `page` each take `env`, `envFrom`, `volumes` and `volumeMounts` too.
# `env` maps names to text, such as AWS_REGION, VAULT_ADDR or any TRIMTAB_ setting.
env: {}
envFrom: []
volumes: []
volumeMounts: []
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}
nodeSelector: {}
tolerations: []

worker:
  replicas: 2
  maxUnavailable: 1
  # A Secret whose key `urls` lists the receivers of notifications, and whose optional key `secret` signs them.
  notifySecret: ""
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

jobs:
  # Default: RELEASE-jobs. Workers can read its Secrets and modules can overwrite them, so keep nothing else there.
  namespace: ""
  createNamespace: true
  # Those that may return outputs. `default` is for a Module with no `service_account`.
  serviceAccounts: [default]
  # False if they exist already.
  createServiceAccounts: true

keda:
  enabled: false
  # At least 1: workers also keep the timers, so an empty queue does not mean that nothing is due.
  minReplicas: 2
  maxReplicas: 10
  messagesPerWorker: 50
  # With `queue`. KEDA reads the depth as `roleArn`, or else as its operator's own role.
  sqs: {queueURL: "", region: "", roleArn: ""}
  # With `queueSecret`, one of these. For PostgreSQL, KEDA connects with that Secret's key `urlKey`, which must have no `schema` option.
  rabbitmq: {queueName: ""}
  postgres: {schema: "", urlKey: url}

producer:
  # The git URL to follow. With none there is no producer, and you run `trimtab apply` yourself.
  repository: ""
  # A branch, or refs/tags/NAME.
  ref: main
  # The source's folder in the repository.
  path: .
  # A Secret with `username` and `password`, or with `ssh-privatekey` and `known_hosts`.
  credentialsSecret: ""
  # A Secret whose key `secret` signs webhooks. With it, the producer gets a Service, and /webhook on the page's Ingress.
  webhookSecret: ""
  fetchSeconds: 30
  # An unchanged commit is applied again this often, which finds secrets that have changed.
  reapplySeconds: 600
  # More for `trimtab follow`, such as [--max-deletes, "25"].
  args: []
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}

page:
  # There is a page only with `access` or `tokenSecret`.
  # The content of the file of `serve --access`: `oidc`, `tokens` and `grants`.
  access: {}
  # A Secret whose key `secret` is the client secret for `access.oidc`.
  oidcSecret: ""
  # A Secret whose key `token` is a shared API token.
  tokenSecret: ""
  # The names that it is reached by, besides its Service's and localhost.
  hosts: []
  ingress: {enabled: false, className: "", tlsSecret: "", annotations: {}}
  replicas: 1
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 256Mi}
    limits: {memory: 1Gi}

# For the Prometheus Operator.
monitoring:
  podMonitor: false
  # A rule file's text: --set-file monitoring.rules=deploy/monitoring/alerts.yaml
  rules: ""
  # What your Prometheus selects them by.
  labels: {}
