// Package golden holds what users depend on against checked-in files, so that a
// change to it shows in review. It is for tests. See docs/internals/testing.md.
//
// Labels' values, histograms' buckets, the controller's routes, logs, the CLI's output and the Go packages are in
// no such record of what must stay compatible.
package golden

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/cobra"
)

var update = flag.Bool("update", false, "rewrite the golden files")

// Check fails the test unless the file at path holds got. With -update it writes the file.
func Check(t testing.TB, path, got string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(got), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff(strings.Split(read(t, path), "\n"), strings.Split(got, "\n")); diff != "" {
		t.Errorf("this differs from %s; if it is meant to, see docs/internals/testing.md and run with -update:\n%s", path, diff)
	}
}

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Flags is the flags of cmd and of the commands below it, as --help lists them.
func Flags(cmd *cobra.Command) string {
	text := cmd.UseLine() + "\n" + cmd.LocalFlags().FlagUsages()
	for _, sub := range cmd.Commands() {
		text += "\n" + Flags(sub)
	}
	return text
}
