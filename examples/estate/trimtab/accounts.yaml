kind: Account
name: aws/dev
connection:
  region: us-east-1
  credentials: {$secret: aws/dev, field: credentials}
---
kind: Account
name: aws/stage
connection:
  region: us-east-1
  credentials: {$secret: aws/stage, field: credentials}
---
kind: Account
name: aws/prod
connection:
  region: us-east-1
  credentials: {$secret: aws/prod, field: credentials}
