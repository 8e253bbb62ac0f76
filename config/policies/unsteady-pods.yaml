# For Services whose pods fail now and then, and are slow until they have warmed up.
apiVersion: weirmesh.io/v1alpha1
kind: ServicePolicy
metadata:
  name: unsteady-pods
spec:
  targetRefs:
    - name: search
    - name: suggestions
  balancer:
    slowStart: 30s
  ejection:
    consecutiveFailures: 3
    baseDuration: 10s
  retries:
    onStatus: [502, 503]
