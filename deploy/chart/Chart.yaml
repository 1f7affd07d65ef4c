apiVersion: v2
name: trimtab
description: An event-driven reconciler's workers, its producer and its page
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
