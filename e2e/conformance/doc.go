// Package conformance runs Gateway API's own tests of a service mesh on a cluster.
// It is a module of its own, so that the product does not depend on the suite.
//
// In a mesh the suite compares a reply's status, its headers, the pod that answered and the headers that arrived
// there. It does not look at a redirect's location or a rewritten path, and has no test of timeouts, retries or
// mirrors. TestRoutes, in package e2e, covers those.
package conformance
