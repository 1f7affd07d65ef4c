# Three workers and the page, on RabbitMQ and DynamoDB Local. For a trial: the tables are in memory.
name: trimtab

x-environment: &environment
  TRIMTAB_STORE: dynamodb://trimtab
  TRIMTAB_QUEUE: amqp://trimtab:trimtab@rabbitmq:5672/%2f?queue=trimtab
  TRIMTAB_ALLOW_COMMANDS: "true"
  AWS_ENDPOINT_URL_DYNAMODB: http://dynamodb:8000
  AWS_REGION: us-east-1
  AWS_ACCESS_KEY_ID: local
  AWS_SECRET_ACCESS_KEY: local
  AWS_EC2_METADATA_DISABLED: "true"

x-trimtab: &trimtab
  image: trimtab:compose
  pull_policy: never
  # Modules write beside their declarations, so they run as those files' owner.
  user: "${TRIMTAB_UID:?set it to your user id}:0"
  cap_drop: [ALL]
  environment: *environment
  volumes:
    - home:/var/lib/trimtab
    - type: bind
      source: ${TRIMTAB_SOURCE:-../examples/quickstart}
      target: /source
  depends_on:
    init: {condition: service_completed_successfully}

services:
  dynamodb:
    image: amazon/dynamodb-local:2.6.1
    command: [-jar, DynamoDBLocal.jar, -inMemory, -sharedDb, -disableTelemetry]

  rabbitmq:
    image: rabbitmq:4.2
    environment: {RABBITMQ_DEFAULT_USER: trimtab, RABBITMQ_DEFAULT_PASS: trimtab}
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/5672"]
      interval: 2s
      retries: 60

  init:
    <<: *trimtab
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [init]
    depends_on:
      dynamodb: {condition: service_started}
      rabbitmq: {condition: service_healthy}

  # Workers that run process modules must share a host name, a home and a PID namespace. This holds the last.
  host:
    <<: *trimtab
    init: true
    entrypoint: [sleep, infinity]

  worker:
    <<: *trimtab
    command: [worker]
    hostname: trimtab
    pid: service:host
    restart: unless-stopped
    stop_grace_period: 1m
    deploy: {replicas: 3}

  page:
    <<: *trimtab
    command: [serve, --listen, "0.0.0.0:8080"]
    environment:
      <<: *environment
      TRIMTAB_API_TOKEN: ${TRIMTAB_API_TOKEN:?set it to a token for the page}
      TRIMTAB_ALLOWED_HOSTS: localhost,127.0.0.1
    ports: ["127.0.0.1:8080:8080"]
    restart: unless-stopped

  # docker compose run --rm cli status
  cli:
    <<: *trimtab
    profiles: [cli]

volumes:
  home:
