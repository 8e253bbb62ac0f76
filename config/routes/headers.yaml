apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: web
spec:
  parentRefs:
    - {group: "", kind: Service, name: web, port: 80}
  rules:
    - filters:
        - type: RequestHeaderModifier
          requestHeaderModifier:
            set: [{name: X-Region, value: eu}]
            add: [{name: X-Feature, value: new-basket}]
            remove: [X-Debug]
        - type: ResponseHeaderModifier
          responseHeaderModifier:
            set: [{name: Cache-Control, value: no-store}]
      backendRefs: [{name: web, port: 80}]
