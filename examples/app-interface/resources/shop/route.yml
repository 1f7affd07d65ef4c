apiVersion: route.openshift.io/v1
kind: Route
metadata:
  name: shop
spec:
  host: shop.example.test
  to: {kind: Service, name: shop}
  tls:
    termination: edge
