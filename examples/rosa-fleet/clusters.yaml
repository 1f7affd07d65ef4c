# To upgrade the fleet, change `version`. Stage goes first, and production follows in its window.
- kind: Resource
  path: ocm/example/cluster-upgrade/shop-stage
  spec: &upgrade
    version: "4.19.7"
    agree_gates: [api.openshift.com/gate-ocp, api.openshift.com/gate-sts]

- kind: Resource
  path: ocm/example/cluster-upgrade/shop-prod
  depends_on: [ocm/example/cluster-upgrade/shop-stage]
  spec: {<<: *upgrade, schedule: "0 6 * * 1-4"}

- kind: Resource
  path: ocm/example/cluster-upgrade/search-prod
  depends_on: [ocm/example/cluster-upgrade/shop-stage]
  spec: {<<: *upgrade, schedule: "0 6 * * 2-4"}

- kind: Resource
  path: ocm/example/machine-pools/shop-stage
  spec:
    pools:
    - {id: worker, instance_type: m6i.xlarge, replicas: 3}

- kind: Resource
  path: ocm/example/machine-pools/shop-prod
  spec:
    pools:
    - {id: worker, instance_type: m6i.xlarge, autoscale: {min_replicas: 3, max_replicas: 12}}
    - id: batch
      instance_type: c6i.2xlarge
      replicas: 2
      labels: {workload: batch}
      taints: [{key: batch, value: "true", effect: NoSchedule}]
