package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"
	"runtime"

	"golang.org/x/net/netutil"

	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/version"
)

const maxDebugClients = 32

// ServeDebug answers the debug routes and pprof until the listener is closed.
// They have no authentication, so the listener must be on loopback.
func (s *Server) ServeDebug(ln net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+debugapi.ServicesPath, serveJSON(s.state))
	routes.HandleFunc("GET "+debugapi.EdgesPath, serveJSON(s.edges))
	routes.HandleFunc("GET "+debugapi.TapPath, s.serveTap)
	routes.HandleFunc("GET /debug/pprof/", pprof.Index)
	routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	routes.HandleFunc("GET /debug/pprof/heap", serveHeapProfile)
	routes.HandleFunc("GET /debug/pprof/allocs", serveHeapProfile)
	server := http.Server{
		Handler: s.countPanics(onlyLocalhost(routes)), ReadHeaderTimeout: ioTimeout, MaxHeaderBytes: 8 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	server.SetKeepAlivesEnabled(false) // or idle clients could take all the places
	defer server.Close()
	if err := server.Serve(netutil.LimitListener(ln, maxDebugClients)); !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("debug server: %w", err)
	}
	return nil
}

func (s *Server) countPanics(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			value := recover()
			if value != nil {
				s.survive(value)
				panic(http.ErrAbortHandler)
			}
		}()
		next.ServeHTTP(w, r)
	}
}

// onlyLocalhost keeps out a web page whose own name has been made to lead to a forwarded port.
func onlyLocalhost(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Host)
		if ip, _ := netip.ParseAddr(host); ip.IsLoopback() || host == "localhost" || r.Host == "localhost" {
			next.ServeHTTP(w, r)
		} else {
			http.Error(w, "the debug routes answer only to localhost", http.StatusForbidden)
		}
	}
}

func serveHeapProfile(w http.ResponseWriter, r *http.Request) {
	if runtime.MemProfileRate == 0 {
		http.Error(w, "a sidecar profiles its heap only if its log level is debug", http.StatusConflict)
		return
	}
	pprof.Index(w, r)
}

// serveJSON answers with what describe has asked of the loops, which fails only if one does not answer in time.
func serveJSON[T any](describe func(context.Context) (*T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), loopTimeout)
		defer cancel()
		answer, err := describe(ctx)
		if err != nil {
			http.Error(w, loopStuck, http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // the client has left
	}
}

func (s *Server) state(ctx context.Context) (*debugapi.State, error) {
	services, err := s.proxy.Describe(ctx)
	if err != nil {
		return nil, err
	}
	ports, err := s.proxy.DescribePorts(ctx)
	if err != nil {
		return nil, err
	}
	return &debugapi.State{Version: version.String(), Services: services, Measures: true, Ports: ports}, nil
}

func (s *Server) edges(ctx context.Context) (*debugapi.Edges, error) {
	edges, err := s.proxy.Edges(ctx)
	if err != nil {
		return nil, err
	}
	edges.Version = version.String()
	return edges, nil
}
