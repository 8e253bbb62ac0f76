package main

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/lockdown"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
)

// edgesFormat is the value of this command's own -o, which is empty for a table.
type edgesFormat string

const (
	formatJSON     edgesFormat = "json"
	formatMermaid  edgesFormat = "mermaid"
	formatDOT      edgesFormat = "dot"
	formatPolicies edgesFormat = "policies"
)

var edgesFormats = []string{string(formatJSON), string(formatMermaid), string(formatDOT), string(formatPolicies)}

func (f *edgesFormat) Set(text string) error {
	if !slices.Contains(edgesFormats, text) {
		return errors.New("want json, mermaid, dot or policies")
	}
	*f = edgesFormat(text)
	return nil
}
func (f *edgesFormat) String() string { return string(*f) }
func (*edgesFormat) Type() string     { return "FORMAT" }

type edgesOptions struct {
	*options
	all, requireMTLS bool
	format           edgesFormat
	exclude, outside []string
	filter           edges.Filter
	policies         lockdown.Options
}

func edgesCommand(o *options) *cobra.Command {
	e := &edgesOptions{options: o}
	cmd := &cobra.Command{
		Use:   "edges [WORKLOAD]",
		Short: "Show who calls whom, which calls are plaintext, and which callers a policy denies",
		Long:  edgesHelp,
		Example: "  weir edges -n shop\n  weir edges -n shop deploy/cart --denied\n  weir edges -A --require-mtls --since 1h\n" +
			"  weir edges -n shop -o dot | dot -Tsvg > shop.svg\n  weir edges -n shop -o policies --audit > policies.yaml",
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              e.run,
	}
	flags := cmd.Flags()
	flags.BoolVarP(&e.all, "all-namespaces", "A", false, "Read the sidecars of every namespace")
	flags.VarP(&e.format, "output", "o", "Print json, a diagram in mermaid or dot, or the policies that allow what was seen")
	flags.BoolVar(&e.filter.Denied, "denied", false, "Only callers that were refused, or that a list in audit mode would refuse")
	flags.BoolVar(&e.filter.Plaintext, "plaintext", false, "Only edges that the mesh did not encrypt")
	flags.DurationVar(&e.filter.Since, "since", 0, "Only edges and denials that were seen this recently")
	flags.StringSliceVar(&e.exclude, "exclude", nil, "Leave out the edges of each `WORKLOAD`, such as default/svc/kubernetes")
	flags.BoolVar(&e.requireMTLS, "require-mtls", false, "Exit with 3 if an edge is plaintext, or if a sidecar cannot say")
	flags.BoolVar(&e.policies.Audit, "audit", false, "With -o policies, write lists that refuse nobody and count whom they would")
	flags.DurationVar(&e.policies.MinWatch, "min-watch", time.Hour, "With -o policies, enforce none for a workload that has been watched for less")
	flags.StringSliceVar(&e.outside, "outside", nil, "With -o policies, allow the addresses seen in each `CIDR` though no pod or node is known to have them")
	cmd.MarkFlagsMutuallyExclusive("denied", "require-mtls")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", choices(edgesFormats...)))
	return cmd
}

// parse completes the filter, and refuses flags that would be ignored.
func (e *edgesOptions) parse(cmd *cobra.Command, args []string) error {
	if e.filter.Since < 0 || e.policies.MinWatch < 0 {
		return errors.New("--since and --min-watch take a duration that is not negative, such as 10m")
	}
	unsuited, reason := []string{"audit", "min-watch", "outside"}, "needs -o policies"
	if e.format == formatPolicies {
		unsuited, reason = []string{"denied", "plaintext", "require-mtls"}, "does not go with -o policies, which needs every caller"
	}
	if i := slices.IndexFunc(unsuited, cmd.Flags().Changed); i >= 0 {
		return fmt.Errorf("--%s %s", unsuited[i], reason)
	}
	for _, text := range e.outside {
		network, err := netip.ParsePrefix(text)
		if err != nil {
			return fmt.Errorf("--outside %q is not valid: want a network such as 203.0.113.0/24", text)
		}
		e.policies.Outside = append(e.policies.Outside, network)
	}
	for i, text := range slices.Concat(args, e.exclude) {
		pattern, err := edges.ParsePattern(text)
		switch {
		case err != nil:
			return fmt.Errorf("%q is not valid: %w", text, err)
		case i < len(args):
			e.filter.Only = pattern
		default:
			e.filter.Exclude = append(e.filter.Exclude, pattern)
		}
	}
	return nil
}

func (e *edgesOptions) run(cmd *cobra.Command, args []string) error {
	if err := e.parse(cmd, args); err != nil {
		return usageError{err}
	}
	client, namespace, err := e.connect()
	if err != nil {
		return err
	}
	if e.all {
		namespace = ""
	}
	evidence, err := edges.Read(cmd.Context(), client, namespace)
	if err != nil {
		return err
	}
	graph, err := edges.NewGraph(evidence, e.filter)
	if err != nil {
		return err
	}
	if e.format == formatPolicies {
		return e.writePolicies(cmd, client, graph)
	}
	if err := e.print(cmd.OutOrStdout(), graph); err != nil {
		return err
	}
	notes(cmd, slices.Concat(graph.Caveats(), graph.UnmatchedExclusions()))
	return e.judge(cmd, graph)
}

func (e *edgesOptions) print(out io.Writer, graph *edges.Graph) error {
	text := graph.String
	switch e.format {
	case formatJSON:
		return term.JSON(out, graph)
	case formatMermaid:
		text = graph.Mermaid
	case formatDOT:
		text = graph.DOT
	default:
	}
	_, err := io.WriteString(out, text())
	return err
}

func (e *edgesOptions) judge(cmd *cobra.Command, graph *edges.Graph) error {
	if !e.requireMTLS {
		if len(graph.Unreadable()) > 0 {
			return problemError{errors.New("not every sidecar could be read")}
		}
		return nil
	}
	findings := graph.PlaintextFindings()
	if len(findings) == 0 {
		note(cmd, "No edge that was seen is plaintext.")
	}
	return problems(findings)
}

func (e *edgesOptions) writePolicies(cmd *cobra.Command, client *cluster.Client, graph *edges.Graph) error {
	objects, err := lockdown.ReadObjects(cmd.Context(), client, graph.Namespace)
	if err != nil {
		return err
	}
	plan, err := lockdown.NewPlan(graph, objects, e.policies)
	if err != nil {
		return err
	}
	text, err := plan.YAML()
	if err == nil {
		_, err = io.WriteString(cmd.OutOrStdout(), text)
	}
	if err != nil {
		return err
	}
	notes(cmd, graph.Caveats())
	for _, warning := range plan.Warnings() {
		note(cmd, "Warning: %s", warning)
	}
	return problems(plan.Omitted)
}

// notes follow a blank line, to stand apart from the output on a terminal.
func notes(cmd *cobra.Command, lines []string) {
	cmd.PrintErrln()
	for _, line := range lines {
		note(cmd, "%s", line)
	}
}

// problems returns an error with a line for each, or nil if there are none.
func problems(lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	escaped := make([]string, len(lines))
	for i, line := range lines {
		escaped[i] = term.Text(line)
	}
	return problemError{errors.New(strings.Join(escaped, "\n"))}
}
