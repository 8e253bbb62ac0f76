package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/debugapi"
)

func routesCommand(o *options) *cobra.Command {
	s := &sampler{options: o, choosers: "--from and -l"}
	cmd := &cobra.Command{
		Use:               "routes SERVICE",
		Short:             "Show the rate, success and latency of a Service by route, rule and backend",
		Long:              routesHelp,
		Example:           "  weir routes -n shop cart\n  weir routes shop/cart:80 --from storefront --watch",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: o.completeService,
	}
	s.addFlags(cmd)
	from := cmd.Flags().String("from", "", "Read only the sidecars of this `NAMESPACE`")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("from", o.completeNamespaces))
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		service, err := parseService(args[0])
		if err != nil {
			return err
		}
		if err := s.prepare(); err != nil {
			return err
		}
		service.Namespace, s.namespace = cmp.Or(service.Namespace, s.namespace), *from
		if err := findService(cmd, s.client, service); err != nil {
			return err
		}
		older := map[string]bool{}
		s.take = func(pod *corev1.Pod, m cluster.Metrics, now time.Time) *stat.Sample {
			sample := stat.Routes(m, now, service)
			if !sample.Empty() && !m.HasCapability("CAPABILITY_ROUTES") {
				older[cluster.Name(pod)] = true
			}
			return sample
		}
		first, err := s.sample(cmd.Context())
		if apierrors.IsForbidden(err) && *from == "" {
			note(cmd, "You may not read every namespace, so only the callers in %s are shown. --from names another.", service.Namespace)
			s.namespace = service.Namespace
			first, err = s.sample(cmd.Context())
		}
		if err != nil {
			return err
		}
		return s.run(cmd, first, func(m measurement) error {
			defer clear(older)
			return show(o, cmd, routesReport{
				measurement: m, Service: service, Rows: append([]stat.RuleRow{}, stat.ByRule(service, m.rows, m.states)...),
				Older: append([]string{}, slices.Sorted(maps.Keys(older))...),
			})
		})
	}
	return cmd
}

// parseService leaves out the namespace and the port if text does.
func parseService(text string) (service stat.Target, _ error) {
	name, port, hasPort := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(text, "service/"), "svc/"), ":")
	number, err := strconv.ParseUint(port, 10, 16)
	service.Name, service.Port = name, int(number)
	if namespace, name, qualified := strings.Cut(name, "/"); qualified {
		service.Namespace, service.Name = namespace, name
	}
	if service.Name == "" || strings.ContainsAny(service.Name, "/.") || hasPort && (err != nil || number == 0) {
		return service, usageError{fmt.Errorf("%q is not valid: want NAME or NAMESPACE/NAME, with or without :PORT, which is a number", text)}
	}
	return service, nil
}

// findService tells a slip from a Service that nobody calls, if the user may look.
func findService(cmd *cobra.Command, client *cluster.Client, target stat.Target) error {
	service, err := cluster.Get[corev1.Service](cmd.Context(), client, cluster.Services, target.Namespace, target.Name)
	switch {
	case apierrors.IsForbidden(err):
		return nil
	case err != nil:
		return fmt.Errorf("namespace %s: %w", target.Namespace, err)
	case target.Port != 0 && !slices.ContainsFunc(service.Spec.Ports, func(p corev1.ServicePort) bool { return int(p.Port) == target.Port }):
		return fmt.Errorf("the Service %s/%s has no port %d", target.Namespace, target.Name, target.Port)
	}
	return nil
}

func (o *options) completeService(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		names = o.names(cmd, cluster.Services, "")
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

type routesReport struct {
	measurement
	Service stat.Target    `json:"service"`
	Rows    []stat.RuleRow `json:"rows"`
	// Older names the callers whose sidecars are of release 0.1, and so follow no route.
	Older []string `json:"olderSidecars"`
}

func (r routesReport) String() string {
	service := r.Service.Namespace + "/" + r.Service.Name
	if len(r.Rows) == 0 {
		return r.heading + term.Text("None of these sidecars has called "+service+" of late. For callers with no sidecar, see: weir stat --pods -n "+r.Service.Namespace) + "\n"
	}
	rows := [][]string{slices.Concat([]string{"PORT", "ROUTE", "RULE", "BACKEND", "SHARE"}, requestHeadings, []string{"MATCHES"})}
	var notes []string
	for i := range r.Rows {
		row := &r.Rows[i]
		id := cmp.Or(row.ShareID, &debugapi.ShareID{Backend: service + ":" + strconv.Itoa(row.Port)})
		cells := requestCells(&row.Served)
		if row.SlowerThan != nil {
			cells[slices.Index(requestHeadings, "P50")] += slowMark
			notes = append(notes, fmt.Sprintf("Slow: %s takes about %s at the median, at %s. The others take about %s.",
				ruleName(id), term.Seconds(*row.P50), id.Backend, term.Seconds(*row.SlowerThan)))
		}
		// Errors are not counted by rule, so a backend that refuses its callers would look healthy.
		if row.ClientErrors > 0 && id.Backend != debugapi.None {
			notes = append(notes, fmt.Sprintf("4xx: %s gets them for %s of its requests, at %s. An InboundPolicy's refusals may be among them.",
				ruleName(id), roughPercent(row.ClientErrors/row.Requests), id.Backend))
		}
		rows = append(rows, slices.Concat([]string{strconv.Itoa(row.Port), id.Route, id.Rule, id.Backend, shareCell(row)}, cells, []string{matchesCell(row)}))
	}
	var out strings.Builder
	out.WriteString(r.heading)
	term.Table(&out, "", rows)
	writeParagraph(&out, append(notes, r.advice(service)...)...)
	return out.String()
}

func (r routesReport) advice(service string) (lines []string) {
	if !slices.ContainsFunc(r.Rows, func(row stat.RuleRow) bool { return row.Requests > 0 }) {
		lines = append(lines, "There was no request in the interval. Try a longer --interval.")
	}
	if len(r.Older) > 0 {
		lines = append(lines, "Sidecars of release 0.1 follow no route, so their requests are in the row with no rule: "+term.Some(r.Older))
	}
	routed := slices.ContainsFunc(r.Rows, func(row stat.RuleRow) bool { return row.ShareID != nil })
	for _, caller := range slices.Sorted(maps.Keys(r.states)) {
		if namespace, pod, _ := strings.Cut(caller, "/"); !routed && !slices.Contains(r.Older, caller) {
			return append(lines,
				service+" has no routes for these callers, so this is its total.",
				"To see it by path, with every request going where it does now, give it an HTTPRoute whose rules all lead back to it:",
				"see \"Find a slow route\" in docs/guides/diagnose.md. Or watch its slow requests one by one:",
				fmt.Sprintf("  weir tap -n %s %s --service %s --slower 200ms", namespace, pod, service))
		}
	}
	return lines
}

func ruleName(id *debugapi.ShareID) string {
	switch id.Rule {
	case "", debugapi.None:
		return "what goes by no rule"
	case debugapi.Other:
		return "what goes by the other rules"
	default:
		return "rule " + id.Rule + " of " + id.Route
	}
}

func roughPercent(share float64) string { return strconv.FormatFloat(100*share, 'g', 3, 64) + "%" }

func shareCell(row *stat.RuleRow) string {
	if row.Weight == nil {
		return ""
	}
	return cmp.Or(known(row.Share, roughPercent), "-") + " (set " + roughPercent(*row.Weight) + ")"
}

// maxMatches is how many of a rule's alternatives the text shows.
const maxMatches = 3

func matchesCell(row *stat.RuleRow) string {
	switch n := len(row.Matches); {
	case row.ShareID == nil:
		return "what no route applies to"
	case row.Rule == debugapi.None && row.Backend == debugapi.None:
		return "what no rule matches, which gets 404"
	case row.Rule == debugapi.None:
		return "what is not gRPC"
	case n > maxMatches:
		return fmt.Sprintf("%s or %d more", strings.Join(row.Matches[:maxMatches], " or "), n-maxMatches)
	default:
		return strings.Join(row.Matches, " or ")
	}
}
