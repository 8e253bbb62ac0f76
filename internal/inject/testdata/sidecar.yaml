image: local.test/weir-proxy:dev
imagePullPolicy: IfNotPresent
imagePullSecrets: [{name: registry}]
logLevel: info
resources:
  requests: {cpu: 20m, memory: 32Mi}
  limits: {cpu: "1", memory: 256Mi}
