apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - matches:
        - headers:
            - {name: X-Canary, value: always}
        - headers:
            - {name: Cookie, type: RegularExpression, value: "(.*; )?beta=1(;.*)?"}
      backendRefs:
        - {name: web-canary, port: 80}
    - backendRefs:
        - {name: web, port: 80}
