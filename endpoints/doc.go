// Package endpoints is the model that the data plane and the control plane
// share: a [Service], its [Endpoint]s and its [Policy]. It does no I/O.
//
// The sources of the model are the packages below it. Package controller brings
// [Update]s in a cluster, and package file outside one, with package dns for
// the file's names. The sidecar links them all, so none imports Kubernetes.
package endpoints
