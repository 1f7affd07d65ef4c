kind: Source
name: gardener
---
kind: Account
name: gardener/north
connection: {seed_name: north, garden: {context: garden}, seed: {context: north}}
---
kind: Resource
path: gardener/north/in-place-status/tills
spec: {namespace: garden-retail, shoot: tills}
