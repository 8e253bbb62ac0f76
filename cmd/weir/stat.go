package main

import (
	"cmp"
	"context"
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
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/outlier"
	"github.com/weirmesh/weir/internal/workload"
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
				return show(o, cmd, podsReport(m))
			}
			report := servicesReport(m)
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

type statReport struct {
	measurement
	Rows []statRow `json:"rows"`
	// Slow is for Services. A pod's row has its own finding.
	Slow []stat.SlowEndpoint `json:"slowEndpoints,omitempty"`

	ofPods bool
}

type statRow struct {
	stat.Row
	// Latest is how a pod has answered of late, within the interval or before it.
	Latest *outlier.Finding `json:"latest,omitempty"`
}

func servicesReport(m measurement) statReport {
	r := statReport{measurement: m, Rows: []statRow{}, Slow: stat.SlowEndpoints(m.states)}
	for _, row := range m.rows {
		r.Rows = append(r.Rows, statRow{Row: row})
	}
	return r
}

// namePods leaves a slow endpoint with only its address if the user may not list its namespace's pods.
func (r *statReport) namePods(ctx context.Context, client *cluster.Client) {
	pods := map[string][]corev1.Pod{}
	for i := range r.Slow {
		slow := &r.Slow[i]
		namespace := slow.Service.Namespace
		if _, listed := pods[namespace]; !listed {
			pods[namespace], _ = cluster.List[corev1.Pod](ctx, client, cluster.Pods, namespace, "")
		}
		for _, pod := range pods[namespace] {
			if pod.Status.Phase == corev1.PodRunning && !pod.Spec.HostNetwork && slices.Contains(pod.Status.PodIPs, corev1.PodIP{IP: slow.Address.Addr().String()}) {
				slow.Pod = pod.Name
			}
		}
	}
}

// podsReport compares each pod with the others of its workload. One that has never been called at a port where they have gets a row too.
func podsReport(m measurement) statReport {
	type group struct {
		namespace string
		workload  endpoints.Workload
	}
	groupOf := func(pod *corev1.Pod) group {
		return group{pod.Namespace, workload.Of(pod)}
	}
	rows, peers := map[stat.Target]*statRow{}, map[group]stat.Peers[uint16, string]{}
	for _, row := range m.rows {
		rows[row.Target] = &statRow{Row: row}
	}
	for i := range m.pods {
		pod, g := &m.pods[i], groupOf(&m.pods[i])
		if peers[g] == nil {
			peers[g] = stat.Peers[uint16, string]{}
		}
		if state := m.states[cluster.Name(pod)]; state != nil {
			for _, port := range state.Ports {
				peers[g].Add(port.Port, pod.Name, &port.Measured)
			}
		}
	}
	findings := map[stat.Target]*outlier.Finding{}
	for g, ports := range peers {
		for port, servers := range ports {
			for name, finding := range outlier.Compare(servers) {
				findings[stat.Target{Namespace: g.namespace, Name: name, Port: int(port)}] = &finding
			}
		}
	}
	for i := range m.pods {
		pod := &m.pods[i]
		for port := range peers[groupOf(pod)] {
			if target := (stat.Target{Namespace: pod.Namespace, Name: pod.Name, Port: int(port)}); m.Unreachable[cluster.Name(pod)] == "" {
				rows[target] = cmp.Or(rows[target], &statRow{Row: stat.Row{Served: stat.Served{Target: target}, Errors: map[string]float64{}}})
				rows[target].Latest = findings[target]
			}
		}
	}
	r := statReport{measurement: m, Rows: []statRow{}, ofPods: true}
	for _, target := range slices.SortedFunc(maps.Keys(rows), stat.Target.Compare) {
		r.Rows = append(r.Rows, *rows[target])
	}
	return r
}

func (r statReport) String() string {
	if len(r.Rows) == 0 {
		return r.heading + "These sidecars have carried no such traffic.\n"
	}
	name, latest := "SERVICE", []string(nil)
	if r.ofPods {
		name, latest = "POD", []string{"LATEST", "AGE"}
	}
	rows := [][]string{slices.Concat([]string{"NAMESPACE", name}, requestHeadings, []string{"RETRY/S", "TCP/S", "WAITING", "EJECTED"}, latest, []string{"ERRORS/S"})}
	var slow []string
	for _, row := range r.Rows {
		var causes []string
		for _, cause := range slices.Sorted(maps.Keys(row.Errors)) {
			causes = append(causes, cause+"="+rateCell(row.Errors[cause]))
		}
		if r.ofPods {
			latest[0], latest[1] = latestCells(row.Latest)
		}
		rows = append(rows, slices.Concat([]string{row.Namespace, row.Label()}, requestCells(&row.Served),
			[]string{rateCell(row.Retries), rateCell(row.Tunnels), strconv.Itoa(row.Waiting), strconv.Itoa(row.Ejected)}, latest, []string{strings.Join(causes, " ")}))
		if row.Latest != nil && row.Latest.SlowReplies > 0 {
			slow = append(slow, slowSentence("pod "+row.Namespace+"/"+row.Name, row.Latest))
		}
	}
	for _, e := range r.Slow {
		who := "endpoint " + e.Address.String()
		if e.Pod != "" {
			who = "pod " + e.Pod
		}
		slow = append(slow, slowSentence(who+" of "+e.Service.Namespace+"/"+e.Service.Label(), &e.Finding))
	}
	var out strings.Builder
	out.WriteString(r.heading)
	term.Table(&out, "", rows)
	writeParagraph(&out, slow...)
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
