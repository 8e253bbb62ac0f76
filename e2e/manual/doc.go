// Package manual tests the README and docs/: that their examples are valid and
// that their links lead somewhere. It needs no cluster.
package manual
