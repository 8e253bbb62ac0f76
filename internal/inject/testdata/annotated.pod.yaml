metadata:
  name: annotated
  labels:
    weirmesh.io/inject: enabled
  annotations:
    prometheus.io/port: "9090"
    weirmesh.io/skip-outbound-ports: "025, 8000-8100,\r\n"
    weirmesh.io/skip-outbound-cidrs: 10.1.2.3/8 FD00::/8
    weirmesh.io/skip-inbound-ports: 80, 443
    weirmesh.io/proxy-max-head-bytes: 256Ki
    weirmesh.io/proxy-head-timeout: 0s
    weirmesh.io/proxy-workers: "2"
    weirmesh.io/proxy-log-level: Debug
    weirmesh.io/proxy-image: local.test/weir-proxy:canary
    weirmesh.io/proxy-memory-request: 512Mi
spec:
  fieldOfALaterKubernetes: kept
  securityContext: {runAsNonRoot: true, runAsUser: 1000}
  imagePullSecrets: [{name: registry}]
  initContainers:
    - {name: migrate, image: app, anotherLaterField: kept}
  containers:
    - {name: app, image: app}
  volumes:
    - {name: data, emptyDir: {}}
