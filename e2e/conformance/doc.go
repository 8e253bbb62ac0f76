// Package conformance runs Gateway API's own tests of a service mesh on a cluster.
// It is a module of its own, so that the product does not depend on the suite.
package conformance
