// Package fidelity holds tests that put the weir-proxy program between real
// clients and servers, on loopback. Those that need a program other than Go
// carry the build tag e2e.
//
// The peers must see the same as with no proxy, and need no protocol declared. The clients are curl, Go, Node,
// Python, Java and nginx. The servers are Go, Node, nginx, Python's http.server and gunicorn. There are also a
// WebSocket library, MariaDB, PostgreSQL and Redis, and sloppy replies that curl, Node and Python each read.
//
// rules_test.go fails if a real server reads a method or a path that no access rule allows. In identity_test.go,
// each way to forge or drop the identity header must mislead a server that is called directly, and none that is
// behind a sidecar.
package fidelity
