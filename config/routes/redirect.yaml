apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - path: {type: PathPrefix, value: /cart}
      filters:
        - type: RequestRedirect
          requestRedirect:
            statusCode: 308
            path: {type: ReplacePrefixMatch, replacePrefixMatch: /basket}
    - backendRefs:
        - {name: web, port: 80}
