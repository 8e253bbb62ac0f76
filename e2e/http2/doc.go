// Package http2 holds tests that put the weir-proxy program between real HTTP/2
// and gRPC clients and servers, on loopback. Those that need a program other
// than Go, such as h2spec, carry the build tag e2e.
package http2
