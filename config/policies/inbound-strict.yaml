# Every meshed pod of the namespace refuses callers that are not in the mesh,
# except on the port named "metrics", which Prometheus may scrape in plaintext.
apiVersion: weirmesh.io/v1alpha1
kind: InboundPolicy
metadata:
  name: strict
spec:
  podSelector: {}
  mtls: Strict
---
apiVersion: weirmesh.io/v1alpha1
kind: InboundPolicy
metadata:
  name: scrapes
spec:
  podSelector: {}
  ports: [metrics]
  mtls: Permissive
