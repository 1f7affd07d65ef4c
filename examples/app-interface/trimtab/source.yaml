kind: Source
name: app-interface
integrations:
- openshift-resources
- openshift-vault-secrets
- openshift-routes
- openshift-rhcs-certs
- openshift-rolebindings
- openshift-clusterrolebindings
- openshift-groups
- ocm-machine-pools
- advanced-upgrade-scheduler
- terraform-tgw-attachments
