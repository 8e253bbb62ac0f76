// Package fidelity holds tests that put the weir-proxy program between real
// clients and servers, on loopback. Those that need a program other than Go
// carry the build tag e2e.
package fidelity
