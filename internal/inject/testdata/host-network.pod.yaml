metadata:
  name: host-network
spec:
  hostNetwork: true
  containers:
    - {name: app, image: app}
