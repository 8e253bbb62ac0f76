# The images of the controller, the node agent and the sidecars.
image:
  # Where you pushed the images, such as `registry.example/team`.
  #
  # It is required, since no images are published. They are `weir-controller`,
  # `weir-agent` and `weir-proxy`.
  registry: ""
  # Empty means the chart's `appVersion`.
  tag: ""
  # For all images.
  pullPolicy: IfNotPresent

# The controller's Deployment.
controller:
  # Every replica serves. While none is ready, meshed pods cannot be created.
  #
  # Running pods keep their last endpoints. Replicas prefer different nodes and
  # zones, and a disruption budget lets one go at a time.
  replicas: 2
  # How much it logs.
  logLevel: info
  # How long each root of the controller's own certificate lasts.
  #
  # It is in `h` or `m`. The controller makes the next root at half of this.
  rootLifetime: 8760h
  # Runs it on the nodes' network, for an API server that cannot reach pods.
  #
  # Each replica then needs a node of its own, with the four ports below free.
  # Running sidecars need no restart. With one replica, no meshed pod can be
  # created during a rollout.
  # See docs/reference/platforms.md#an-api-server-that-cannot-reach-pods.
  hostNetwork: false
  # Where it listens. Its Service keeps the ports 443 and 16010.
  ports:
    # For the API server.
    webhook: 9443
    # For sidecars.
    discovery: 16010
    # For Prometheus.
    metrics: 8080
    # For the kubelet.
    probes: 8081
  # For each replica.
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 1Gi
  # As in a pod.
  imagePullSecrets: []
  # Empty means the chart's own high class, `weir-controller`.
  #
  # That is the highest which is not Kubernetes' own, because meshed pods cannot be
  # created without a controller.
  priorityClassName: ""
  # As in a pod.
  nodeSelector:
    kubernetes.io/os: linux
  # As in a pod.
  tolerations: []
  # Added to its pods.
  podAnnotations: {}

# The defaults of injected sidecars. A change reaches pods as they are created,
# and a pod's annotations override it. See docs/reference/annotations.md.
proxy:
  # How much they log.
  logLevel: info
  # Logs a line of JSON for each request.
  accessLog: false
  # Adds eleven series for each pair of a calling and a called pod.
  #
  # See docs/reference/metrics.md#each-endpoint.
  endpointMetrics: false
  # The memory limit sizes the sidecar's buffers, and must be at least 32Mi.
  #
  # These are for both `weir-init` and `weir-proxy`. All four are set so that a
  # ResourceQuota admits the pod. Set the CPU limit to `null` to have none. A pod
  # that is Guaranteed, or has pod-level resources, may get less than these limits.
  # See docs/reference/platforms.md#resources-and-qos-classes.
  resources:
    requests:
      cpu: 50m
      memory: 32Mi
    limits:
      cpu: "1"
      memory: 256Mi
  # Added to every meshed pod. They must exist in its namespace.
  imagePullSecrets: []

# The kernel rules that send a pod's traffic to its sidecar.
redirect:
  # What installs a pod's redirect rules.
  #
  # With NodeAgent a DaemonSet does, and meshed pods meet the `restricted` Pod Security
  # level. With InitContainer each pod's `weir-init` does, as root with NET_ADMIN.
  # A change reaches pods as they are created. See docs/reference/platforms.md#the-node-agent.
  mode: NodeAgent

# The node agent's DaemonSet, under `redirect.mode: NodeAgent`.
agent:
  # Runs the agent under `InitContainer` too, for pods from before a change of mode.
  keep: false
  # How many agents an upgrade replaces at once. Nodes that are down count, and can stall it.
  maxUnavailable: 10%
  # How much it logs.
  logLevel: info
  # For each node.
  #
  # On the test cluster an agent was resident in 16 MB, and in 19 MB while 100 pods started.
  # Each pod's rules take 0.1 MB of kernel memory, which counts against the agent's limit.
  # With 100 pods running it used 0.2% of a core.
  resources:
    requests:
      cpu: 20m
      memory: 24Mi
    limits:
      memory: 128Mi
  # Empty means the controller's.
  imagePullSecrets: []
  # Empty means the controller's.
  priorityClassName: ""
  # Meshed pods start only on nodes that have an agent.
  nodeSelector:
    kubernetes.io/os: linux
  # As in a pod.
  tolerations: [{operator: Exists}]
  # Added to its pods.
  podAnnotations: {}

# Mesh-wide defaults for the fields of a ServicePolicy, such as `{pool: {maxConnections: 100}}`.
#
# A ServicePolicy overrides it field by field. A change replaces the controller, and
# reaches sidecars as they run. See docs/reference/servicepolicy.md.
policy: {}

# `Permissive` serves callers outside the mesh, and `Strict` refuses them. An InboundPolicy overrides it.
#
# Between meshed pods, traffic is always encrypted. See docs/reference/inboundpolicy.md.
mtls: Permissive

# The networks that hold all pods and Services. Empty lets the controller work them out.
#
# A sidecar sends nothing to an address in them until the controller has said what is
# there, and its `connect()` to one succeeds even if nothing listens. The controller
# errs on the wide side. It adds any network that you leave out, but a sidecar that has
# not heard it yet goes by this list. A change reaches pods as they are created.
# See docs/guides/install.md#cluster-networks.
clusterNetworks: []

# Sidecars' certificates.
identity:
  # The domain of all identities. A change breaks calls between meshed pods until they restart.
  #
  # Identities are `spiffe://<trustDomain>/ns/<namespace>/sa/<service account>`.
  trustDomain: cluster.local
  # How long a sidecar's certificate lasts. The mesh survives a controller outage of half this.
  #
  # It is in `h`, `m` or `s`, and at least `5s`. A sidecar renews at half of it.
  lifetime: 24h
  # How long each root lasts: at least four times `identity.lifetime`.
  #
  # The controller makes the next one by itself at half of this.
  rootLifetime: 8760h
  # A Secret in Weir's namespace that holds an issuer of your own.
  #
  # It has `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it.
  # See docs/guides/own-ca.md.
  issuerSecret: ""

# The NetworkPolicy rules that Weir itself needs where traffic is denied by default.
# See docs/reference/security.md.
networkPolicy:
  # Lets the traffic of the controller and the agent through a default deny.
  enabled: false
  # Lets these namespaces' meshed pods reach the controller and DNS. Name only those that already deny egress.
  #
  # Any egress rule denies all that no rule allows. With `controller.hostNetwork` the rule
  # allows discovery's port at any address, since no selector matches such a pod.
  # See docs/reference/security.md#networkpolicy.
  egressNamespaces: []

# Prometheus and Grafana. Choose one way to scrape, or everything counts twice.
# See docs/guides/monitor.md.
metrics:
  # Adds `prometheus.io` annotations to Weir's pods, and to new meshed pods that have none.
  scrapeAnnotations: false
  # PodMonitors for the controller, the agent and the sidecars.
  podMonitor:
    # Creates PodMonitors for the Prometheus Operator.
    enabled: false
    # For the operator's selector.
    #
    # An example is `{release: kube-prometheus-stack}`.
    labels: {}
  # A PrometheusRule with Weir's alerts. See docs/runbook.md.
  prometheusRule:
    # Creates Weir's alerts for the Prometheus Operator.
    enabled: false
    # For the operator's selector.
    labels: {}
    # Where alerts link to the runbook.
    runbookURL: docs/runbook.md
  # Grafana's dashboards.
  dashboards:
    # Creates a ConfigMap of each dashboard, for Grafana's sidecar.
    enabled: false
    # Empty means Weir's namespace.
    namespace: ""
    # What Grafana's sidecar finds them by.
    labels:
      grafana_dashboard: "1"
    # Added to the ConfigMaps.
    annotations: {}

# Spans for requests, over OTLP. A change reaches pods as they are created. See docs/guides/trace.md.
tracing:
  # The collector of spans, such as `otel.tracing:4317` for gRPC or `http://otel.tracing:4318` for HTTP.
  #
  # Without it there are no spans. See docs/guides/trace.md.
  endpoint: ""
  # The share of requests with no `traceparent` that begin a trace.
  #
  # It is from 0 to 1, or a percentage. Other requests follow their caller's choice.
  sampleRatio: 0.01
  # The PEM certificates that an `https://` or `grpcs://` endpoint needs.
  #
  # A meshed collector gets mutual TLS without either.
  caBundle: ""

# The webhook that injects sidecars.
webhook:
  # While no controller answers, `Fail` refuses a pod that opted in. `Ignore` starts it with no sidecar.
  #
  # After a refusal, its Deployment or Job tries again. A pod that started with no sidecar
  # stays so. Other pods, kube-system and Weir itself never depend on the webhook.
  failurePolicy: Fail
