apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /search}
      timeouts:
        request: 2s
      backendRefs: [{name: web, port: 80}]
    - backendRefs: [{name: web, port: 80}]
