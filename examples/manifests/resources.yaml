kind: Source
name: manifests
---
kind: Account
name: kubernetes/dev
connection: {context: dev}
---
kind: Resource
path: kubernetes/dev/manifests/shop
spec:
  namespace: shop
  files: [./shop]
  kinds: [Namespace, ConfigMap, Deployment, Service]
  prune: {max: 5}
  recreate: [Service]
