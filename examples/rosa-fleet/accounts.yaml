kind: Source
name: rosa-fleet
---
kind: Account
name: kubernetes/tools
connection: {context: tools}
---
kind: Account
name: ocm/example
connection:
  url: https://api.ocm.example.test
  token_url: https://sso.ocm.example.test/token
  client_id: automation
  client_secret: {$secret: ocm/example, field: client_secret}
  role_jobs: {via: kubernetes/tools, namespace: rosa-jobs, service_account: rosa, role: rosa-automation}
