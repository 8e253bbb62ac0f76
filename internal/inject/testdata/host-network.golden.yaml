metadata:
  annotations:
    weirmesh.io/skipped: it uses the host's network, where a redirect would capture
      the whole node
  name: host-network
spec:
  containers:
  - image: app
    name: app
  hostNetwork: true
