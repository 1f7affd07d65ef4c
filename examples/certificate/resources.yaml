kind: Source
name: certificate
---
kind: Account
name: rhcs/corp
connection: {issuer_url: "https://ca.example.test/submit", ca_cert_url: "https://ca.example.test/ca.pem"}
---
kind: Account
name: kubernetes/dev
connection: {context: dev}
---
kind: Resource
path: rhcs/corp/certificate/orders
spec:
  service_account_name: orders-client
  service_account_password: {$secret: rhcs/orders, field: password}
---
kind: Resource
path: kubernetes/dev/secret/orders-tls
spec: {namespace: orders, name: orders-tls, type: kubernetes.io/tls, from: rhcs/corp/certificate/orders, restart_consumers: true}
