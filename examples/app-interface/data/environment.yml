$schema: /app-sre/environment-1.yml
name: production
parameters: {LOG_LEVEL: warning}
