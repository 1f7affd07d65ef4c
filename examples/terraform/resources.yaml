kind: Source
name: terraform
---
kind: Module
type: local/release
terraform: ./modules/release
---
kind: Resource
path: local/dev/release/api
spec: {name: api, zone: north}
---
kind: Resource
path: local/dev/release/web
spec:
  name: web
  zone: north
  follows: {$output: local/dev/release/api, key: id}
