kind: Source
name: estate
---
# aws/prod/stack/network runs envs/prod/network, with the backend and the tfvars that are there.
kind: Module
type: aws/stack
terraform: ../envs/{account}/{identifier}
rollout:
  waves: [aws/dev/**, aws/stage/**]
