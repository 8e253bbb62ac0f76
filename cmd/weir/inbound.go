package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/mesh"
)

func inboundCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:               "inbound POD",
		Short:             "Show the rule in force on each port of a pod, and which policy gave each field",
		Long:              inboundHelp,
		Example:           "  weir inbound -n shop deploy/search",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: o.completeArguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, object, err := o.meshedPod(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			pod := rules.NewPod(object)
			if pod == nil {
				return fmt.Errorf("pod %s has no %s container, so no policy covers it", cluster.Name(object), mesh.InitContainer)
			}
			objects, err := cluster.List[v1alpha1.InboundPolicy](cmd.Context(), client, cluster.InboundPolicies, object.Namespace, "")
			if err != nil {
				return fmt.Errorf("read the InboundPolicies of namespace %s: %w", object.Namespace, err)
			}
			// Whoever writes a namespace's policies may have no rights in Weir's.
			settings, unread := client.Settings(cmd.Context())
			if unread != nil && !apierrors.IsForbidden(unread) {
				return unread
			}
			policies := rules.NewPolicies(objects)
			report := newInboundReport(cluster.Name(object), pod, rules.Ports(pod, policies.InForce(pod, settings.Strict)))
			if unread != nil {
				report.forgetChart()
				note(cmd, "The chart's mtls is unknown: %v", unread)
			}
			if rules.NeedCapability(report.Ports) {
				errs := client.Scrape(cmd.Context(), []corev1.Pod{*object}, func(_ int, m cluster.Metrics) { report.Refusals = rules.Refusals(report.Ports, m) })
				if errs[0] != nil {
					note(cmd, "Whether the sidecar is new enough for these rules is unknown: %v", errs[0])
				}
			}
			if policies.Uncombined {
				note(cmd, "This controller does not combine policies: the oldest governs a port. weir check lists what an upgrade changes.")
			}
			return show(o, cmd, report)
		},
	}
}

type inboundReport struct {
	Pod   string       `json:"pod"`
	Ports []rules.Port `json:"ports"`
	// Skipped has the ports and ranges that no policy covers.
	Skipped []string `json:"skipped"`
	// Refusals has a sentence for each port whose rule the pod's sidecar is too old for.
	Refusals []string `json:"refusals,omitempty"`
}

func newInboundReport(name string, pod *rules.Pod, ports []rules.Port) *inboundReport {
	report := &inboundReport{Pod: name, Ports: ports}
	for _, r := range pod.Inbound.Skipped {
		text := strconv.Itoa(int(r.First))
		if r.Last != r.First {
			text += "-" + strconv.Itoa(int(r.Last))
		}
		report.Skipped = append(report.Skipped, text)
	}
	report.Skipped = append(report.Skipped, strconv.Itoa(mesh.AdminPort))
	return report
}

func (r *inboundReport) forgetChart() {
	for i := range r.Ports {
		if mtls := &r.Ports[i].MTLS; len(mtls.From) == 0 {
			mtls.Value = "unknown"
		}
	}
}

func (r *inboundReport) String() string {
	var out strings.Builder
	fmt.Fprintf(&out, "The inbound rules of %s\n\n", term.Text(r.Pod))
	rows := [][]string{{"PORT", "FIELD", "VALUE", "FROM"}}
	for _, port := range r.Ports {
		for _, line := range port.Lines() {
			if line.Unused {
				continue
			}
			for _, value := range line.Values {
				rows = append(rows, []string{port.Label(), line.Field, value, line.From})
			}
		}
	}
	term.Table(&out, "", rows)
	fmt.Fprintf(&out, "\nPorts that no policy covers: %s\nPort %d is the sidecar's own, for its metrics and probes.\n", strings.Join(r.Skipped, ", "), mesh.AdminPort)
	if len(r.Refusals) > 0 {
		fmt.Fprintf(&out, "\nUntil the pod is replaced:\n- %s\n", strings.Join(r.Refusals, "\n- "))
	}
	return out.String()
}
