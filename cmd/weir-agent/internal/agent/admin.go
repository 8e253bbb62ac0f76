package agent

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/netutil"
)

const (
	adminTimeout        = 5 * time.Second
	maxAdminConnections = 256 // more wait to be accepted
)

// A metric's series are keyed by their labels, as in `{module="nft_socket"}`.
type metric struct {
	name, kind, help string
	series           map[string]uint64
}

func (a *agent) metrics() []metric {
	only := func(value uint64) map[string]uint64 { return map[string]uint64{"": value} }
	watching, missing := only(0), map[string]uint64{}
	if a.watching.Load() {
		watching = only(1)
	}
	for _, module := range a.degraded {
		missing[fmt.Sprintf("{module=%q}", module)] = 1
	}
	return []metric{
		{"weir_agent_watching", "gauge", "1 while the agent hears from the API server.", watching},
		{"weir_agent_pods_starting", "gauge", "Pods waiting for their redirect rules.", only(uint64(a.starting()))},
		{"weir_agent_installs_total", "counter", "Successful installations of rules.", only(a.installs.Load())},
		{"weir_agent_install_failures_total", "counter", "Failed installations of rules.", only(a.failures.Load())},
		{"weir_agent_kernel_module_missing", "gauge", "1 for each missing optional kernel module.", missing},
	}
}

func (a *agent) writeMetrics(out io.Writer) {
	for _, m := range a.metrics() {
		fmt.Fprintf(out, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", m.name, m.help, m.kind)
		for labels, value := range m.series {
			fmt.Fprintf(out, "%s%s %d\n", m.name, labels, value)
		}
	}
}

// serveAdmin returns when the listener is closed. It names no pod, as anyone may call.
func (a *agent) serveAdmin() {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !a.listed.Load() {
			http.Error(w, "the API server has not listed the node's pods", http.StatusServiceUnavailable)
		}
	})
	routes.HandleFunc("GET /metrics", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		a.writeMetrics(w)
	})
	server := http.Server{Handler: routes, ReadTimeout: adminTimeout, WriteTimeout: adminTimeout, MaxHeaderBytes: 8 << 10}
	if err := server.Serve(netutil.LimitListener(a.Admin, maxAdminConnections)); !errors.Is(err, net.ErrClosed) {
		a.Log.Error("The admin port has failed", "error", err)
	}
}
