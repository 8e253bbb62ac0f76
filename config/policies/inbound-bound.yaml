# Each search pod has ten workers, so it takes ten requests at once, however many
# pods call it. A meshed caller that is turned away tries another pod.
# Who may call stays as other policies have it.
apiVersion: weirmesh.io/v1alpha1
kind: InboundPolicy
metadata:
  name: ten-workers
spec:
  podSelector:
    matchLabels: {app: search}
  ports: [http]
  maxRequests: 10
