apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - method: GET
      filters:
        - type: RequestMirror
          requestMirror:
            backendRef: {name: web-canary, port: 80}
            percent: 25
      backendRefs: [{name: web, port: 80}]
    - backendRefs: [{name: web, port: 80}]
