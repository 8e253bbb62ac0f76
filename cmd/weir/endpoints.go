package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/outlier"
)

func endpointsCommand(o *options) *cobra.Command {
	return &cobra.Command{
		Use:               "endpoints POD [SERVICE]",
		Short:             "Show what a pod's sidecar believes of the services that it calls",
		Long:              endpointsHelp,
		Example:           "  weir endpoints -n shop deploy/web cart",
		Args:              cobra.RangeArgs(1, 2),
		ValidArgsFunction: o.completeArguments,
		RunE: func(cmd *cobra.Command, args []string) error {
			client, pod, err := o.meshedPod(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			var state debugapi.State
			text, err := client.Read(cmd.Context(), pod, mesh.DebugPort, debugapi.ServicesPath)
			if err == nil {
				err = json.Unmarshal(text, &state)
			}
			if err != nil {
				return fmt.Errorf("pod %s: %w", cluster.Name(pod), err)
			}
			noteUnmeasured(cmd, cluster.Name(pod), &state)
			report := endpointsReport{Pod: cluster.Name(pod), Version: state.Version, Services: []serviceReport{}, defaults: len(args) > 1}
			for _, s := range state.Services {
				if s.Name != "" && (len(args) == 1 || s.IsCalled(args[1])) {
					service := serviceReport{ServiceState: s, Pods: map[netip.AddrPort]string{}, Differences: []string{}}
					service.Latest = outlier.Compare(stat.Measurements(&s))
					if err := service.lookUp(cmd.Context(), client); err != nil {
						service.NotCompared = err.Error()
					}
					report.Services = append(report.Services, service)
				}
			}
			if len(args) > 1 && len(report.Services) == 0 {
				return fmt.Errorf("the sidecar of %s knows no service %q: it learns of one when the pod calls it", report.Pod, args[1])
			}
			return show(o, cmd, report)
		},
	}
}

type endpointsReport struct {
	Pod      string          `json:"pod"`
	Version  string          `json:"version"`
	Services []serviceReport `json:"services"`

	defaults bool
}

type serviceReport struct {
	debugapi.ServiceState
	Pods        map[netip.AddrPort]string `json:"pods"`
	Differences []string                  `json:"differences"`
	// Latest is how each endpoint that has had a request has answered of late.
	Latest map[netip.AddrPort]outlier.Finding `json:"latest"`
	// NotCompared says why the EndpointSlices could not be read.
	NotCompared string `json:"notCompared,omitempty"`
}

func (s *serviceReport) lookUp(ctx context.Context, client *cluster.Client) error {
	service, err := cluster.Get[corev1.Service](ctx, client, cluster.Services, s.Namespace, s.Name)
	if err != nil {
		return err
	}
	published, err := cluster.List[discoveryv1.EndpointSlice](ctx, client, cluster.EndpointSlices, s.Namespace, discoveryv1.LabelServiceName+"="+s.Name)
	if err == nil {
		s.compare(service, published)
	}
	return err
}

func (r endpointsReport) String() string {
	var out strings.Builder
	line := func(format string, args ...any) { out.WriteString(term.Text(fmt.Sprintf(format, args...)) + "\n") }
	line("The sidecar of %s, version %s", r.Pod, r.Version)
	if len(r.Services) == 0 {
		line("It knows no service. It learns of one when the pod calls it.")
	}
	for _, s := range r.Services {
		for _, a := range s.Addresses {
			line("")
			how := "as a route's backend"
			if a.Address.IsValid() {
				how = "at " + a.Address.String()
			}
			line("%s/%s:%d %s, protocol %s, %d waiting", s.Namespace, s.Name, s.Port, how, a.Protocol, a.Waiting)
			rows := [][]string{{"ENDPOINT", "POD", "HEALTH", "LATENCY", "AGE", "ESTIMATE", "DIALING", "BUSY", "DRAINING", "IDLE", "STREAMS", "FAILED", "MTLS", "WHY"}}
			for _, e := range a.Endpoints {
				var latency, age string
				if latest, measured := s.Latest[e.Address]; measured {
					latency, age = latestCells(&latest)
				}
				rows = append(rows, []string{
					e.Address.String(), s.Pods[e.Address], e.Health, latency, age, term.Seconds(e.Latency),
					strconv.Itoa(e.Dialing), strconv.Itoa(e.Busy), strconv.Itoa(e.Draining), strconv.Itoa(e.Idle), strconv.Itoa(e.Streams),
					fmt.Sprintf("%d/%d", e.Failures, e.Attempts), strconv.FormatBool(e.Identity != ""), why(&e),
				})
			}
			term.Table(&out, "  ", rows)
		}
		if len(s.Addresses) == 0 {
			line("")
			line("%s/%s:%d, with no address in use", s.Namespace, s.Name, s.Port)
		}
		line("")
		for _, address := range slices.SortedFunc(maps.Keys(s.Latest), netip.AddrPort.Compare) {
			if latest := s.Latest[address]; latest.SlowReplies > 0 {
				line("  %s", slowSentence(cmp.Or(s.Pods[address], address.String()), &latest))
			}
		}
		if s.NotCompared != "" {
			line("  Not compared with the EndpointSlices: %s", s.NotCompared)
		} else if len(s.Differences) == 0 {
			line("  The EndpointSlices agree.")
		}
		for _, difference := range s.Differences {
			line("  %s", difference)
		}
		rows := [][]string{{"SETTING", "VALUE", "FROM"}}
		for _, setting := range s.Policy {
			if setting.Origin != "" || r.defaults {
				rows = append(rows, []string{setting.Field, setting.Value, cmp.Or(setting.Origin, "default")})
			}
		}
		if len(rows) == 1 {
			line("  Every setting has its default.")
		} else {
			line("")
			term.Table(&out, "  ", rows)
		}
	}
	return out.String()
}

func why(e *debugapi.Endpoint) string {
	if e.LastFailure == "" {
		return ""
	}
	text := "last failure " + e.LastFailure
	if e.FailuresInARow > 1 {
		text += fmt.Sprintf(", %d in a row", e.FailuresInARow)
	}
	if e.TrialIn > 0 {
		text += ", trial in " + term.Seconds(e.TrialIn)
	}
	return text
}
