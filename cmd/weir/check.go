package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/cmd/weir/internal/check"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
)

// maxProblems is how many of a check's problems the text shows.
const maxProblems = 20

func checkCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "check",
		Short:             "Check the installation and the meshed pods, and say how to mend them",
		Long:              checkHelp,
		Example:           "  weir check --pre\n  weir check -n shop\n  weir check --uninstall",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	pre := cmd.Flags().Bool("pre", false, "Check only that Weir can be installed")
	uninstall := cmd.Flags().Bool("uninstall", false, "Check only that Weir can be removed, and list the sidecars that remain")
	cmd.MarkFlagsMutuallyExclusive("pre", "uninstall")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, _, err := o.connect()
		if err != nil {
			return err
		}
		var report checkReport
		switch namespace := o.overrides.Context.Namespace; {
		case *pre:
			report.Checks = check.Before(cmd.Context(), client)
		case *uninstall:
			report.Checks = check.Removal(cmd.Context(), client, namespace)
		default:
			report.Checks = check.After(cmd.Context(), client, namespace)
		}
		if err := show(o, cmd, report); err != nil {
			return err
		}
		return report.failure()
	}
	return cmd
}

type checkReport struct {
	Checks []check.Result `json:"checks"`
}

func (r checkReport) failure() (err error) {
	failed := 0
	for _, result := range r.Checks {
		if result.Status == check.Failed {
			failed++
		} else if result.Err != nil {
			err = fmt.Errorf("not every check could be made: %w", result.Err)
		}
	}
	if failed > 0 {
		return problemError{fmt.Errorf("%d of %d checks failed", failed, len(r.Checks))}
	}
	return err
}

func (r checkReport) String() string {
	var out strings.Builder
	line := func(status check.Status, text string) { fmt.Fprintf(&out, "%-8s %s\n", status, term.Text(text)) }
	for _, result := range r.Checks {
		line(result.Status, result.Name+passed(result))
		for _, problem := range result.Problems[:min(len(result.Problems), maxProblems)] {
			line("", "- "+problem)
		}
		if more := len(result.Problems) - maxProblems; more > 0 {
			line("", fmt.Sprintf("- and %d more, which -o json lists", more))
		}
		if result.Remedy != "" {
			line("", result.Remedy)
		}
	}
	return out.String()
}

func passed(result check.Result) string {
	if result.Status != check.OK || len(result.Passed) == 0 {
		return ""
	}
	return ": " + term.Some(result.Passed)
}
