// Package e2e holds the tests that run against a real cluster. They carry the
// build tag e2e; docs/testing.md says how to run them and add to them.
package e2e
