apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - name: search
      matches: [{path: {value: /search}}]
      backendRefs: [{name: web, port: 80}]
    - name: checkout
      matches: [{method: POST, path: {value: /orders}}]
      backendRefs: [{name: web, port: 80}]
    - name: rest
      backendRefs: [{name: web, port: 80}]
