package main

//go:generate go test -vet=off -run ^TestReference$ . -update

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/reference/section"
)

func TestReference(t *testing.T) {
	root := newRootCommand()
	own := new(cobra.Command).Flags() // those that do not mean what kubectl's do
	for _, name := range []string{"output", "request-timeout", "weir-namespace"} {
		own.AddFlag(root.PersistentFlags().Lookup(name))
	}
	page := fenced(root.Long + "\nFlags of every command:\n" + own.FlagUsages())
	for _, cmd := range root.Commands() {
		summary, _, _ := strings.Cut(cmd.Long, "\n\n")
		usage := cmd.UseLine() + "\n" + cmd.LocalFlags().FlagUsages()
		if cmd.Name() == "stat" { // whose columns routes shares, and guides show
			usage += regexp.MustCompile(`\nColumns:\n(.+\n)+`).FindString(cmd.Long)
		}
		page += fmt.Sprintf("\n## %s\n\n%s\n\n%s", cmd.Name(), summary, fenced(usage))
	}
	golden.Section(t, "../../docs/reference/cli.md", "commands", section.Text(page))
}

func fenced(text string) string { return "```text\n" + text + "```\n" }
