// Package mesh holds the names and numbers that the controller, the sidecar and the CLI
// must agree on. Running pods depend on them, so they never change.
package mesh

// Ports that a sidecar listens on.
const (
	OutboundPort = 16001 // the pod's redirected outgoing connections; loopback only
	InboundPort  = 16006 // the pod's redirected incoming connections
	AdminPort    = 16020 // /live, /ready and /metrics
	DebugPort    = 16021 // debug routes and pprof; loopback only
)

// ProxyUID is the user that the sidecar runs as. Its connections are exempt
// from the redirect, so it is one that no application is likely to have.
const ProxyUID = 59777

// ProxyGID is the sidecar's group, which the exemption asks for too, since admission cannot see an image's
// user. It is not the user's number, which is the group that such an image would have. The injector of
// release 0.1 gives that number, and its pods' rules then go by the user alone.
const ProxyGID = 58213

// The controller's place in the cluster, which the chart repeats.
const (
	Controller    = "weir-controller" // its Deployment, Service and Lease
	Webhook       = "weir-injector"   // its MutatingWebhookConfiguration
	DiscoveryPort = "16010"
)

// Names of the injected containers.
const (
	InitContainer  = "weir-init"
	ProxyContainer = "weir-proxy"
)
