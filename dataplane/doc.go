// Package dataplane runs Weir's proxy: beside a pod with [RunSidecar], after
// [Redirect.Install], or from a file with [RunStandalone]. It runs on Linux only.
//
// Both set the Go runtime's GOMAXPROCS, and a sidecar its memory limit, its
// collector's pace and its heap profiler's rate, so they expect the process to themselves.
package dataplane
