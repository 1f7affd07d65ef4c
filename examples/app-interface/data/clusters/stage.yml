$schema: /openshift/cluster-1.yml
name: stage
ocm: {$ref: /ocm/organisation.yml}
spec: {product: rosa, region: us-east-1}
upgradePolicy:
  workloads: [shop]
  schedule: "0 * * * *"
  conditions: {soakDays: 0, sector: stage}
