# Every meshed pod of the namespace refuses callers that are not in the mesh,
# except on the port named "metrics", which Prometheus may scrape in plaintext.
# Other policies add to these. An allow list for a whole pod covers its "metrics"
# port too, so give "scrapes" a list of its own with Prometheus in it.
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
