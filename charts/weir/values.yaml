# The images of the controller, the node agent and the sidecars.
image:
  # Where you pushed `weir-controller`, `weir-agent` and `weir-proxy`, such as
  # `registry.example/team`. Required: no images are published.
  registry: ""
  # The tag of all three. Empty means the chart's `appVersion`.
  tag: ""
  # For all three, as in a container.
  pullPolicy: IfNotPresent

# The controller's Deployment.
controller:
  # Every replica serves. While none is ready, meshed pods cannot be created;
  # those that are running keep their last endpoints.
  replicas: 2
  # How much it logs: debug, info, warn or error.
  logLevel: info
  # How long each root of the controller's own certificate lasts, in `h` or `m`.
  # It makes the next one by itself at half of this.
  # See docs/control-plane.md#the-controllers-own-certificate.
  rootLifetime: 8760h
  # Runs it on the nodes' network, for an API server that cannot reach pods. Each
  # replica then needs a node of its own, with the four ports below free.
  # See docs/platforms.md#an-api-server-that-cannot-reach-pods.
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
  # For each replica, as in a container.
  resources:
    requests:
      cpu: 50m
      memory: 64Mi
    limits:
      memory: 1Gi
  # Secrets in Weir's namespace, as `[{name: ...}]`.
  imagePullSecrets: []
  # Empty means the chart's own class, `weir-controller`, which is the highest that
  # is not Kubernetes' own: meshed pods cannot be created without a controller.
  priorityClassName: ""
  # As in a pod.
  nodeSelector:
    kubernetes.io/os: linux
  # As in a pod.
  tolerations: []
  # Added to the controller's pods.
  podAnnotations: {}

# The defaults of injected sidecars. A change reaches pods as they are created,
# and a pod's annotations override it. See docs/install.md#annotations.
proxy:
  # How much they log: debug, info, warn or error.
  logLevel: info
  # A line of JSON for each exchange, in the sidecar's log.
  accessLog: false
  # Series for each endpoint that a sidecar calls: eight for every pair of a
  # calling pod and a called one. See docs/metrics.md#each-endpoint.
  endpointMetrics: false
  # For both `weir-init` and `weir-proxy`. All four are set so that a ResourceQuota
  # admits the pod. The sidecar sizes its buffers by the memory limit, which is
  # required and at least 32Mi. Set the CPU limit to `null` to have none. A pod that
  # is Guaranteed, or has pod-level resources, may get less than these limits.
  # See docs/platforms.md#resources-and-qos-classes.
  resources:
    requests:
      cpu: 50m
      memory: 32Mi
    limits:
      cpu: "1"
      memory: 256Mi
  # Added to every meshed pod, as `[{name: ...}]`. They must exist in its namespace.
  imagePullSecrets: []

# The kernel rules that send a pod's traffic to its sidecar.
redirect:
  # What installs them. With NodeAgent a DaemonSet does, and meshed pods meet the
  # `restricted` Pod Security level. With InitContainer each pod's `weir-init` does,
  # as root with NET_ADMIN. A change reaches pods as they are created. See docs/agent.md.
  mode: NodeAgent

# The node agent's DaemonSet, under `redirect.mode: NodeAgent`.
agent:
  # Runs it under InitContainer too, for the pods that were injected before a change of mode.
  keep: false
  # How many nodes may be without a ready agent in an upgrade: a number, or a percentage.
  # Nodes that are down count.
  maxUnavailable: 10%
  # How much it logs: debug, info, warn or error.
  logLevel: info
  # For each node, as in a container.
  resources:
    requests:
      cpu: 20m
      memory: 24Mi
    limits:
      memory: 128Mi
  # Secrets in Weir's namespace, as `[{name: ...}]`. Empty means the controller's.
  imagePullSecrets: []
  # Empty means the controller's.
  priorityClassName: ""
  # As in a pod. A meshed pod does not start on a node that has no agent.
  nodeSelector:
    kubernetes.io/os: linux
  # As in a pod.
  tolerations: [{operator: Exists}]
  # Added to the agent's pods.
  podAnnotations: {}

# The mesh-wide policy, with the fields of a ServicePolicy's spec but no targets,
# as in `{pool: {maxConnections: 100}}`. A ServicePolicy overrides it field by
# field. A change replaces the controller, and reaches sidecars as they run.
# See docs/servicepolicy.md#mesh-wide-values.
policy: {}

# Whether meshed pods serve callers outside the mesh (Permissive) or refuse them
# (Strict), wherever no InboundPolicy says otherwise. Between meshed pods,
# traffic is always encrypted. See docs/inboundpolicy.md.
mtls: Permissive

# The networks that hold all of the cluster's pods and Services. A sidecar sends
# nothing to an address in them until the controller has said what is there. Empty
# lets the controller work out wider ones from what it sees. A change reaches
# pods as they are created.
clusterNetworks: []

# Sidecars' certificates. See docs/control-plane.md#identity.
identity:
  # Identities are `spiffe://<trustDomain>/ns/<namespace>/sa/<service account>`.
  # Choose it before the first meshed pod: a change breaks calls between meshed
  # pods until they are restarted.
  trustDomain: cluster.local
  # How long a sidecar's certificate lasts, in `h`, `m` or `s` and at least `5s`.
  # A sidecar renews it at half of this, so the mesh survives an outage of the
  # controller that is shorter than the other half.
  lifetime: 24h
  # How long each of their roots lasts, at least four times the lifetime. The
  # controller makes the next one by itself at half of this.
  rootLifetime: 8760h
  # To sign with an issuer of your own: the name of a Secret in Weir's namespace
  # with `tls.crt`, `tls.key` and `ca.crt`, as cert-manager writes it.
  # See docs/control-plane.md#an-issuer-of-your-own.
  issuerSecret: ""

# The NetworkPolicy rules that Weir itself needs where traffic is denied by default.
# See docs/security.md#networkpolicy.
networkPolicy:
  # Admits the API server, sidecars and scrapes to the controller, and lets that
  # reach the API server.
  enabled: false
  # Lets the meshed pods of these namespaces reach the controller and DNS. Name
  # only those that deny egress already: any egress rule denies all that no rule allows.
  egressNamespaces: []

# Prometheus and Grafana. Choose one way to scrape, or everything counts twice.
# See docs/observability.md.
metrics:
  # Adds `prometheus.io/scrape` and `/port` to the controller and to meshed pods as
  # they are created. A pod with a `prometheus.io` annotation is left as it is.
  scrapeAnnotations: false
  # PodMonitors for the controller and the sidecars.
  podMonitor:
    # Needs the Prometheus Operator.
    enabled: false
    # For the operator's selector, such as `{release: kube-prometheus-stack}`.
    labels: {}
  # A PrometheusRule with Weir's alerts. See docs/runbook.md.
  prometheusRule:
    # Needs the Prometheus Operator.
    enabled: false
    # For the operator's selector.
    labels: {}
    # Where the people who get the alerts can read the runbook.
    runbookURL: docs/runbook.md
  # Grafana's dashboards.
  dashboards:
    # Makes a ConfigMap of each, for Grafana's sidecar to load.
    enabled: false
    # Where the ConfigMaps go. Empty means Weir's namespace.
    namespace: ""
    # What Grafana's sidecar finds them by.
    labels:
      grafana_dashboard: "1"
    # Added to the ConfigMaps, as for a folder in Grafana.
    annotations: {}

# Spans for requests, over OTLP. A change reaches pods as they are created. See docs/tracing.md.
tracing:
  # The collector, such as `otel-collector.tracing:4317` for gRPC or
  # `http://otel-collector.tracing:4318` for HTTP. Without it there are no spans.
  endpoint: ""
  # The share of requests with no `traceparent` that begin a trace, from 0 to 1 or
  # as a percentage. Other requests follow their caller's choice.
  sampleRatio: 0.01
  # The certificates, in PEM, that vouch for an `https://` or `grpcs://` endpoint,
  # which needs them. A meshed collector gets mutual TLS without either.
  caBundle: ""

# The webhook that injects sidecars.
webhook:
  # What happens to a pod that opted in while no controller answers. Fail refuses
  # it, and its Deployment or Job tries again. Ignore starts it with no sidecar,
  # and it stays so. Other pods, kube-system and Weir itself never depend on the
  # webhook.
  failurePolicy: Fail
