// Package simulation drives the real proxy through random arrivals, faults,
// timeouts, and changes of endpoints and policy, and checks after every step
// what must always hold: with HTTP/1.1, with HTTP/2, and with servers that leave
// bytes behind. It has only tests.
//
//	go test ./dataplane/test/simulation -seeds 100 -steps 10000
//	go test ./dataplane/test/simulation -seed 42 -seeds 1 -narrate
package simulation
