# Change `common_name` here, and all four run again, in order.
kind: Resource
path: local/dev/ca/root
spec:
  common_name: Quickstart Root CA
  days: 365
---
kind: Resource
path: local/dev/certificate/api
spec:
  host: api.example.test
  days: 90
  ca_certificate: {$output: local/dev/ca/root, key: certificate}
  ca_key: {$output: local/dev/ca/root, key: key} # sensitive: it is kept in the secret store
---
kind: Resource
path: local/dev/certificate/web
spec:
  host: web.example.test
  days: 90
  ca_certificate: {$output: local/dev/ca/root, key: certificate}
  ca_key: {$output: local/dev/ca/root, key: key}
---
kind: Resource
path: local/dev/bundle/site
spec:
  ca_certificate: {$output: local/dev/ca/root, key: certificate}
  api: {$output: local/dev/certificate/api, key: certificate}
  web: {$output: local/dev/certificate/web, key: certificate}
