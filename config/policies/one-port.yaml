# For one port, on top of the policy of its Service: requests there may take a
# minute, and the other fields stay as they are.
apiVersion: weirmesh.io/v1alpha1
kind: ServicePolicy
metadata:
  name: one-port
spec:
  targetRefs:
    - name: server
      port: 80
  timeouts:
    request: 1m
    drain: 2m
