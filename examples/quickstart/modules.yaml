# A Module says what runs every resource of one type.
kind: Module
type: local/ca
command: [./modules/ca.sh]
timeout: 1m
retry: {initial: 1s, max: 5s, attempts: 3}
---
kind: Module
type: local/certificate
command: [./modules/certificate.sh]
timeout: 1m
retry: {initial: 1s, max: 5s, attempts: 3}
---
kind: Module
type: local/bundle
command: [./modules/bundle.sh]
timeout: 1m
retry: {initial: 1s, max: 5s, attempts: 3}
