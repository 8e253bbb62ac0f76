# Only the storefront, and anything in the namespace "operations", should call
# the server. Audit counts and logs other callers: remove it once there are none.
# Until then, any list that another policy enforces stays in force.
apiVersion: weirmesh.io/v1alpha1
kind: InboundPolicy
metadata:
  name: known-callers
spec:
  podSelector:
    matchLabels: {app: server}
  ports: [8080]
  allow:
    mode: Audit
    serviceAccounts:
      - name: storefront
    namespaces: [operations]
