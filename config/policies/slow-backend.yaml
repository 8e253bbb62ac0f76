# For a server that falls over under concurrent work. Each caller's sidecar gives
# each pod at most 10 requests, and a request that times out keeps its slot until
# the pod has finished with it.
apiVersion: weirmesh.io/v1alpha1
kind: ServicePolicy
metadata:
  name: slow-backend
spec:
  targetRefs:
    - name: server
  pool:
    maxConnections: 10
    maxPending: 100
    pendingTimeout: 1s
  timeouts:
    request: 2s
