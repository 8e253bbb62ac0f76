package main

import (
	"strings"
	"testing"
)

func execute(args ...string) (stdout, stderr string, err error) {
	var out, errOut strings.Builder
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(&out)
	root.SetErr(&errOut)
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func TestUnstampedBuildReportsDev(t *testing.T) {
	for _, arg := range []string{"version", "--version"} {
		if stdout, _, err := execute(arg); stdout != "weir version dev\n" || err != nil {
			t.Errorf("weir %s printed %q, %v", arg, stdout, err)
		}
	}
}

func TestMistypedCommandFailsWithASuggestion(t *testing.T) {
	stdout, stderr, err := execute("vesion")
	if err == nil || stdout != "" || !strings.Contains(stderr, "\tversion") {
		t.Errorf("got %v, with output %q and %q", err, stdout, stderr)
	}
}
