apiVersion: v1
kind: ConfigMap
metadata:
  name: dashboard
data:
  title: {{{ resource.namespace.environment.name }}} on {{{ resource.namespace.cluster.name }}}
  legend: "{{ pod }}"
