apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, namespace: shop, port: 80}
  rules:
    - backendRefs:
        - {name: web-canary, namespace: shop, port: 80}
