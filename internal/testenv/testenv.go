// Package testenv lets a test say what it needs from the machine. A test whose
// need is not met skips, except when CI=true: there a skip would hide that the
// test never ran, so it fails.
package testenv

import (
	"os"
	"os/exec"
	"testing"
)

// NeedRoot ends the test unless it runs as root.
func NeedRoot(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Missing(tb, "root")
	}
}

// NeedProgram returns the path of a program on PATH, or ends the test.
func NeedProgram(tb testing.TB, name string) string {
	tb.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(tb, name+" on PATH (run `make deps`)")
	}
	return path
}

// Missing ends the test for want of the thing named.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("CI") == "true" {
		tb.Fatalf("this test needs %s, and may not skip when CI=true", what)
	}
	tb.Skipf("this test needs %s", what)
}
