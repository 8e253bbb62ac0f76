apiVersion: gateway.networking.k8s.io/v1
kind: GRPCRoute
metadata:
  name: catalog
spec:
  parentRefs:
    - {group: "", kind: Service, name: catalog, port: 9090}
  rules:
    - matches:
        - method: {service: shop.Catalog, method: Search}
      backendRefs:
        - {name: catalog, port: 9090, weight: 75}
        - {name: catalog-canary, port: 9090, weight: 25}
    - matches:
        - method: {service: shop.Catalog}
          headers:
            - {name: x-canary, value: always}
      backendRefs:
        - {name: catalog-canary, port: 9090}
    - backendRefs:
        - {name: catalog, port: 9090}
