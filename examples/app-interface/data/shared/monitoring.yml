$schema: /openshift/shared-resources-1.yml
name: monitoring
openshiftResources:
- {provider: resource, path: /shared/alerts.yml}
- provider: resource-template
  type: extracurlyjinja2
  path: /shared/dashboard.yml
