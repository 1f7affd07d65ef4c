$schema: /openshift/openshift-cluster-manager-1.yml
name: shops
orgId: example
environment: {$ref: /ocm/environment.yml}
blockedVersions: ['-rc\.']
sectors:
- name: stage
- name: production
  maxParallelUpgrades: "25%"
  dependencies: [{name: stage}]
