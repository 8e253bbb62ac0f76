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
  # How long each root of the controller's own certificate lasts. It makes the
  # next one by itself at half of this.
  rootLifetime: 8760h
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 1Gi
  # Secrets in Weir's namespace, as [{name: ...}].
  imagePullSecrets: []
  # Empty means the chart's own class, weir-controller, which is the highest that
  # is not Kubernetes' own: meshed pods cannot be created without a controller.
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
  # A line of JSON for each exchange, in the sidecar's log.
  accessLog: false
  # Series for each endpoint that a sidecar calls: eight for every pair of a
  # calling pod and a called one.
  endpointMetrics: false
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

# Whether meshed pods serve callers outside the mesh (Permissive) or refuse them
# (Strict), wherever no InboundPolicy says otherwise. Between meshed pods,
# traffic is always encrypted.
mtls: Permissive

# The networks that hold the cluster's pods and Services. Under Strict, a sidecar
# that has lost the controller sends no plaintext to an unknown address in them.
# Empty means the private ranges. A change reaches pods as they are created.
clusterNetworks: []

# Sidecars' certificates.
identity:
  # Identities are spiffe://<trustDomain>/ns/<namespace>/sa/<service account>.
  # Choose it before the first meshed pod: after a change, restart them all.
  trustDomain: cluster.local
  # A sidecar renews its certificate at half of this, so the mesh outlasts an
  # outage of the controller that is shorter than the other half.
  lifetime: 24h
  # How long each of their roots lasts, at least four times the lifetime. The
  # controller makes the next one by itself at half of this.
  rootLifetime: 8760h
  # To sign with an issuer of your own: the name of a Secret in Weir's namespace
  # with tls.crt, tls.key and ca.crt, as cert-manager writes it.
  issuerSecret: ""

# The NetworkPolicy rules that Weir itself needs where traffic is denied by default.
networkPolicy:
  # Admits the API server, sidecars and scrapes to the controller, and lets that
  # reach the API server.
  enabled: false
  # Lets the meshed pods of these namespaces reach the controller and DNS. Name
  # only those that deny egress already: any egress rule denies all that no rule allows.
  egressNamespaces: []

# Prometheus and Grafana. Choose one way to scrape, or everything counts twice.
metrics:
  # Adds prometheus.io/scrape and /port to the controller and to meshed pods as
  # they are created. A pod with a prometheus.io annotation is left as it is.
  scrapeAnnotations: false
  # The next two need the Prometheus Operator. Their labels are for its
  # selectors, such as {release: kube-prometheus-stack}.
  podMonitor:
    enabled: false
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
    # Where the people who get the alerts can read docs/runbook.md.
    runbookURL: docs/runbook.md
  # A ConfigMap for each dashboard, for Grafana's sidecar to load.
  dashboards:
    enabled: false
    # Empty means Weir's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}

webhook:
  # What happens to a pod that opted in while no controller answers. Fail refuses
  # it, and its Deployment or Job tries again. Ignore starts it with no sidecar,
  # and it stays so. Other pods, kube-system and Weir itself never depend on the
  # webhook.
  failurePolicy: Fail
