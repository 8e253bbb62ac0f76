package main

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/outlier"
	"github.com/weirmesh/weir/internal/workload"
)

// podsReport is what the sidecars' pods serve.
type podsReport struct {
	measurement
	Rows []podRow `json:"rows"`
}

type podRow struct {
	stat.Row
	// Latest is how the pod has answered of late, within the interval or before it.
	Latest *outlier.Finding `json:"latest,omitempty"`
}

// newPodsReport compares each pod with the others of its workload. One that has never been called at a port where they have gets a row too.
func newPodsReport(m measurement) podsReport {
	type group struct {
		namespace string
		workload  endpoints.Workload
	}
	groupOf := func(pod *corev1.Pod) group {
		return group{pod.Namespace, workload.Of(pod)}
	}
	rows, peers := map[stat.Target]*podRow{}, map[group]stat.Peers[uint16, string]{}
	for _, row := range m.rows {
		rows[row.Target] = &podRow{Row: row}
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
				rows[target] = cmp.Or(rows[target], &podRow{Row: stat.Row{Served: stat.Served{Target: target}, Errors: map[string]float64{}}})
				rows[target].Latest = findings[target]
			}
		}
	}
	r := podsReport{measurement: m, Rows: []podRow{}}
	for _, target := range slices.SortedFunc(maps.Keys(rows), stat.Target.Compare) {
		r.Rows = append(r.Rows, *rows[target])
	}
	return r
}

func (r podsReport) String() string {
	rows := [][]string{slices.Concat([]string{"NAMESPACE", "POD"}, trafficHeadings, []string{"LATEST", "AGE", "ERRORS/S"})}
	var slow []string
	for _, row := range r.Rows {
		latency, age := latestCells(row.Latest)
		rows = append(rows, slices.Concat([]string{row.Namespace, row.Label()}, trafficCells(&row.Row), []string{latency, age, errorsCell(&row.Row)}))
		if row.Latest != nil && row.Latest.SlowReplies > 0 {
			slow = append(slow, slowSentence("pod "+row.Namespace+"/"+row.Name, row.Latest))
		}
	}
	return statText(r.heading, rows, slow)
}
