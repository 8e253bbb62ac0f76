// Package oracle has tests that run real clients and servers directly, and then through
// Weir. The direct run is the oracle: with no policy, Weir must add no failure to it. Where
// a test is of a bound or of blame, the direct run shows what the servers suffer without Weir.
package oracle
