# Three workers and the page, on PostgreSQL. For a trial: its password is no secret.
name: trimtab

x-environment: &environment
  TRIMTAB_STORE: &database postgres://trimtab:trimtab@postgres/trimtab?sslmode=disable
  TRIMTAB_QUEUE: *database
  TRIMTAB_ALLOW_COMMANDS: "true"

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
  postgres:
    image: postgres:17
    environment: {POSTGRES_USER: trimtab, POSTGRES_PASSWORD: trimtab}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # While the image prepares the database, it listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, trimtab]
      interval: 2s
      retries: 60

  init:
    <<: *trimtab
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: [init]
    depends_on:
      postgres: {condition: service_healthy}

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
  database:
  home:
