$schema: /access/user-1.yml
org_username: dev1
github_username: Dev-One
roles:
- $ref: /roles/developer.yml
- $ref: /roles/incident.yml
