- kind: Resource
  path: aws/dev/stack/network
- kind: Resource
  path: aws/dev/stack/database
  depends_on: [aws/dev/stack/network]
- kind: Resource
  path: aws/dev/stack/app
  depends_on: [aws/dev/stack/database]

- kind: Resource
  path: aws/stage/stack/network
- kind: Resource
  path: aws/stage/stack/database
  depends_on: [aws/stage/stack/network]
- kind: Resource
  path: aws/stage/stack/app
  depends_on: [aws/stage/stack/database]

- kind: Resource
  path: aws/prod/stack/network
- kind: Resource
  path: aws/prod/stack/database
  depends_on: [aws/prod/stack/network]
- kind: Resource
  path: aws/prod/stack/app
  depends_on: [aws/prod/stack/database]
