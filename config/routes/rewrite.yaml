apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /v2}
      filters:
        - type: URLRewrite
          urlRewrite:
            hostname: web-canary
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /api}
      backendRefs: [{name: web-canary, port: 80}]
    - backendRefs: [{name: web, port: 80}]
