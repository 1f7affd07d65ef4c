$schema: /openshift/openshift-cluster-manager-environment-1.yml
name: production
url: https://ocm.example.test
accessTokenUrl: https://ocm.example.test/token
accessTokenClientId: automation
accessTokenClientSecret: {path: ocm, field: secret}
