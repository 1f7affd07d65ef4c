$schema: /openshift/cluster-1.yml
name: prod
serverUrl: https://api.prod.example.test:6443
automationToken: {path: clusters/prod, field: token}
auth:
- {service: github-org, org: example}
- {service: oidc, name: sso}
managedGroups: [shop-developers, dedicated-admins]
managedClusterRoles: true
ocm: {$ref: /ocm/organisation.yml}
spec: {product: rosa, region: us-east-1, version: 4.18.9}
network: {vpc: 10.20.0.0/16}
machinePools:
- {id: worker, instance_type: m6i.xlarge, autoscale: {min_replicas: 3, max_replicas: 9}}
- {id: batch, instance_type: c6i.2xlarge, replicas: 2, labels: {workload: batch}}
upgradePolicy:
  workloads: [shop]
  schedule: "0 * * * *"
  conditions: {soakDays: 0, sector: production, mutexes: [shop]}
peering:
  connections:
  - provider: account-tgw
    name: prod-to-core
    account: {$ref: /aws/network.yml}
    assumeRole: arn:aws:iam::111122223333:role/network-access
    tags: {network: core}
    cidrBlocks: [10.240.0.0/12]
    manageRoutes: true
