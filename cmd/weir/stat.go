package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/debugapi"
)

func statCommand(o *options) *cobra.Command {
	s := &sampler{options: o, choosers: "-n, -A and -l"}
	cmd := &cobra.Command{
		Use:               "stat",
		Short:             "Show the rate, success and latency of each service that the namespace's pods call",
		Long:              statHelp,
		Example:           "  weir stat -n shop --watch\n  weir stat -n shop --pods -l app=cart",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	s.addFlags(cmd)
	all := cmd.Flags().BoolP("all-namespaces", "A", false, "Read the sidecars of every namespace")
	pods := cmd.Flags().Bool("pods", false, "Show what each pod serves, in place of what the pods call")
	s.take = func(pod *corev1.Pod, m cluster.Metrics, now time.Time) *stat.Sample {
		if *pods {
			return stat.Inbound(m, now, pod.Namespace, pod.Name)
		}
		return stat.Outbound(m, now)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := s.prepare(); err != nil {
			return err
		}
		if *all {
			s.namespace = ""
		}
		first, err := s.sample(cmd.Context())
		if err != nil {
			return err
		}
		return s.run(cmd, first, func(m measurement) error {
			for _, pod := range slices.Sorted(maps.Keys(m.states)) {
				noteUnmeasured(cmd, pod, m.states[pod])
			}
			if *pods {
				return show(o, cmd, newPodsReport(m))
			}
			report := newServicesReport(m)
			report.namePods(cmd.Context(), s.client)
			return show(o, cmd, report)
		})
	}
	return cmd
}

func noteUnmeasured(cmd *cobra.Command, pod string, state *debugapi.State) {
	if !state.Measures {
		note(cmd, "The sidecar of %s is of release 0.1, and cannot point at a slow pod. Restart its workload.", pod)
	}
}

var trafficHeadings = slices.Concat(requestHeadings, []string{"RETRY/S", "TCP/S", "WAITING", "EJECTED"})

func trafficCells(row *stat.Row) []string {
	return append(requestCells(&row.Served), rateCell(row.Retries), rateCell(row.Tunnels), strconv.Itoa(row.Waiting), strconv.Itoa(row.Ejected))
}

func errorsCell(row *stat.Row) string {
	var causes []string
	for _, cause := range slices.Sorted(maps.Keys(row.Errors)) {
		causes = append(causes, cause+"="+rateCell(row.Errors[cause]))
	}
	return strings.Join(causes, " ")
}

// statText takes a table whose first row has the headings, and the sentences that follow it.
func statText(heading string, rows [][]string, sentences []string) string {
	if len(rows) == 1 {
		return heading + "These sidecars have carried no such traffic.\n"
	}
	var out strings.Builder
	out.WriteString(heading)
	term.Table(&out, "", rows)
	writeParagraph(&out, sentences...)
	return out.String()
}

// writeParagraph sets lines apart from what is before them, if there are any.
func writeParagraph(to *strings.Builder, lines ...string) {
	if len(lines) > 0 {
		to.WriteString("\n")
	}
	for _, line := range lines {
		to.WriteString(term.Text(line) + "\n")
	}
}
