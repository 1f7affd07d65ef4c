$schema: /access/user-1.yml
org_username: dev2
roles:
- $ref: /roles/developer.yml
