# A canary behind 127.0.0.1:8080. The rules have the shape of Gateway API's, and
# the most specific match wins.
services:
  - name: shop
    listen: 127.0.0.1:8080
    rules:
      - name: canary
        backendRefs:
          - {name: stable, weight: 90}
          - {name: canary, weight: 10}

      - name: testers
        matches:
          - headers: [{name: X-Tester, value: "yes"}]
        backendRefs:
          - name: canary

      - name: api
        matches:
          - path: {type: PathPrefix, value: /api/v2}
        filters:
          - type: URLRewrite
            urlRewrite:
              path: {type: ReplacePrefixMatch, replacePrefixMatch: /api}
        backendRefs:
          - name: canary

      - name: moved
        matches:
          - path: {type: Exact, value: /basket}
        filters:
          - type: RequestRedirect
            requestRedirect:
              path: {type: ReplaceFullPath, replaceFullPath: /cart}
              statusCode: 301

      - name: checkout
        matches:
          - method: {service: shop.Checkout} # a GRPCRoute's match
        backendRefs:
          - name: stable

  # Only rules lead to these, so they need no listen address.
  - name: stable
    endpoints: [127.0.0.1:9001]
    policy:
      pool: {maxConnections: 64}
  - name: canary
    endpoints: [127.0.0.1:9002]
