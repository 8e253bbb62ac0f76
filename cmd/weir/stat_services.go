package main

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
)

// servicesReport is what the sidecars' pods call.
type servicesReport struct {
	measurement
	Rows []stat.Row          `json:"rows"`
	Slow []stat.SlowEndpoint `json:"slowEndpoints,omitempty"`
}

func newServicesReport(m measurement) servicesReport {
	return servicesReport{measurement: m, Rows: append([]stat.Row{}, m.rows...), Slow: stat.SlowEndpoints(m.states)}
}

// namePods leaves a slow endpoint with only its address if the user may not list its namespace's pods.
func (r *servicesReport) namePods(ctx context.Context, client *cluster.Client) {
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

func (r servicesReport) String() string {
	rows := [][]string{slices.Concat([]string{"NAMESPACE", "SERVICE"}, trafficHeadings, []string{"ERRORS/S"})}
	for _, row := range r.Rows {
		rows = append(rows, slices.Concat([]string{row.Namespace, row.Label()}, trafficCells(&row), []string{errorsCell(&row)}))
	}
	var slow []string
	for _, e := range r.Slow {
		who := "endpoint " + e.Address.String()
		if e.Pod != "" {
			who = "pod " + e.Pod
		}
		slow = append(slow, slowSentence(who+" of "+e.Service.Namespace+"/"+e.Service.Label(), &e.Finding))
	}
	return statText(r.heading, rows, slow)
}
