$schema: /openshift/namespace-1.yml
name: shop
cluster: {$ref: /clusters/prod.yml}
environment: {$ref: /environment.yml}
managedRoles: true
managedResourceTypes: [ConfigMap, Secret, Deployment, PrometheusRule]
sharedResources:
- $ref: /shared/monitoring.yml
openshiftResources:
- {provider: resource, path: /shop/deployment.yml}
- provider: resource-template
  path: /shop/settings.yml
  variables:
    features: {wishlist: true, gift_cards: false}
    regions: [eu, us]
- provider: resource-template
  path: /shop/database.yml
  variables: {database: orders}
- provider: vault-secret
  path: shop/payments
  version: 1
  labels: {team: shop}
  annotations: {qontract.recycle: "true"}
- provider: route
  path: /shop/route.yml
  vault_tls_secret_path: shop/route-tls
  vault_tls_secret_version: 1
- provider: rhcs-cert
  secret_name: ledger-client
  service_account_name: shop-ledger
  service_account_password: {path: rhcs, field: password}
