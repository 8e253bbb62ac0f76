# A Deployment's pod before injection, and its status once it runs.
metadata:
  name: model
  generateName: model-
  labels: {app.kubernetes.io/name: model, app.kubernetes.io/part-of: shop, app.kubernetes.io/version: 1.42.0, pod-template-hash: 7c9d8f6b54}
  annotations: {kubectl.kubernetes.io/restartedAt: "2026-01-01T00:00:00Z"}
  ownerReferences:
    - {apiVersion: apps/v1, kind: ReplicaSet, name: model-7c9d8f6b54, uid: 0b5e3c1a-5d0e-4f59-9a43-6f1f3a2c7d10, controller: true}
spec:
  serviceAccountName: model
  nodeName: node-0
  containers:
    - name: app
      image: local.test/shop/app:1.42.0
      ports: [{name: http, containerPort: 8000}, {name: metrics, containerPort: 9090}]
      env:
        - {name: LOG_LEVEL, value: info}
        - {name: DATABASE_URL, valueFrom: {secretKeyRef: {name: database, key: url}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
      resources: {requests: {cpu: 100m, memory: 128Mi}, limits: {memory: 512Mi}}
      readinessProbe: {httpGet: {path: /ready, port: http}}
status:
  phase: Running
  hostIP: 10.244.0.1
  podIP: 10.128.0.0
  startTime: &start "2026-01-01T00:00:00Z"
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: *start}
    - {type: Initialized, status: "True", lastTransitionTime: *start}
    - {type: Ready, status: "True", lastTransitionTime: *start}
    - {type: ContainersReady, status: "True", lastTransitionTime: *start}
    - {type: PodScheduled, status: "True", lastTransitionTime: *start}
  containerStatuses:
    - &running
      name: app
      ready: true
      state: {running: {startedAt: *start}}
      image: local.test/shop/app:1.42.0
      imageID: local.test/shop/app@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
      containerID: containerd://0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
  initContainerStatuses:
    - {<<: *running, name: weir-init}
    - {<<: *running, name: weir-proxy}
