$schema: /access/role-1.yml
name: incident
expirationDate: "2099-01-31"
access:
- {namespace: {$ref: /namespaces/shop.yml}, clusterRole: edit}
- {cluster: {$ref: /clusters/prod.yml}, clusterRole: view}
