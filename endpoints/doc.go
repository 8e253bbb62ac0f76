// Package endpoints is the vocabulary that the data plane and the control
// plane share: a [Service], its [Endpoint]s and its [Policy]. It also holds
// the sources of them, which all speak in [Update]s: the controller's stream
// in a cluster, and a file with DNS names outside one.
//
// The package imports nothing from Kubernetes, because the sidecar links it.
package endpoints
