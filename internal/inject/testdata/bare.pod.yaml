metadata:
  name: bare
spec:
  containers:
    - {name: app, image: app}
