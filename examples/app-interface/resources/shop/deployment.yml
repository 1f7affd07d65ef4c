apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  replicas: 0
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      containers:
      - name: shop
        image: registry.example.test/shop:1.4.0
        resources:
          requests: {cpu: 1000m, memory: 256Mi}
        envFrom:
        - secretRef: {name: payments}
