$schema: /access/bot-1.yml
name: deployer
openshift_serviceaccount: tools/deployer
roles:
- $ref: /roles/developer.yml
