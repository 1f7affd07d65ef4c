$schema: /access/role-1.yml
name: developer
access:
- {namespace: {$ref: /namespaces/shop.yml}, role: view}
- {cluster: {$ref: /clusters/prod.yml}, group: shop-developers}
