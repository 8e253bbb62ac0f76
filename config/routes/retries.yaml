apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /stock}
      retry:
        codes: [502, 503]
        attempts: 3
        backoff: 50ms
      timeouts:
        request: 10s
      backendRefs:
        - {name: web, port: 80}
    - backendRefs:
        - {name: web, port: 80}
