// Package upgrade tests what a rolling upgrade asks of sidecars: the released
// program and today's call each other, and share a Service.
//
// Each pod is a network namespace with a real sidecar and its redirect rules. The
// test is the applications and the discovery server. It needs root, and the
// repository's history.
package upgrade
