image:
  # Where you pushed weir-controller and weir-proxy, such as registry.example/team.
  # Required: no images are published.
  registry: ""
  # The tag of both images. Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

controller:
  # Every replica serves. While none is ready, meshed pods cannot be created;
  # those that are running keep their last endpoints.
  replicas: 2
  # debug, info, warn or error.
  logLevel: info
  # How long each of the controller's root certificates lasts. It makes the next
  # one by itself at half of this.
  rootLifetime: 8760h
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 1Gi
  # Secrets in Weir's namespace, as [{name: ...}].
  imagePullSecrets: []
  priorityClassName: ""
  nodeSelector:
    kubernetes.io/os: linux
  tolerations: []
  podAnnotations: {}

# The defaults of injected sidecars. A change reaches pods as they are created,
# and a pod's annotations override it.
proxy:
  # debug, info, warn or error.
  logLevel: info
  # For both weir-init and weir-proxy. All four are set so that a ResourceQuota
  # admits the pod. The sidecar sizes its buffers by the memory limit, which is
  # required; set the CPU limit to null to have none.
  resources:
    requests:
      cpu: 20m
      memory: 32Mi
    limits:
      cpu: "1"
      memory: 256Mi
  # Added to every meshed pod, as [{name: ...}]. They must exist in its namespace.
  imagePullSecrets: []

# The mesh-wide policy, with the fields of a ServicePolicy's spec but no targets,
# as in {pool: {maxConnections: 100}}. A ServicePolicy overrides it field by
# field. A change replaces the controller, and reaches sidecars as they run.
policy: {}

webhook:
  # What happens to a pod that opted in while no controller answers. Fail refuses
  # it, and its Deployment or Job tries again. Ignore starts it with no sidecar,
  # and it stays so. Other pods, kube-system and Weir itself never depend on the
  # webhook.
  failurePolicy: Fail
