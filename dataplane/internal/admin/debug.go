package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"net/netip"

	"golang.org/x/net/netutil"

	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/version"
)

const maxDebugClients = 32

// ServeDebug answers the debug routes and pprof until the listener is closed.
// They have no authentication, so the listener must be on loopback.
func (s *Server) ServeDebug(ln net.Listener) error {
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+debugapi.ServicesPath, s.serveServices)
	routes.HandleFunc("GET "+debugapi.TapPath, s.serveTap)
	routes.HandleFunc("GET /debug/pprof/", pprof.Index)
	routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	routes.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	server := &http.Server{
		Handler: onlyLocalhost(routes), ReadHeaderTimeout: ioTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: 8 << 10,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	defer server.Close()
	if err := server.Serve(netutil.LimitListener(ln, maxDebugClients)); !errors.Is(err, net.ErrClosed) {
		return fmt.Errorf("debug server: %w", err)
	}
	return nil
}

// onlyLocalhost keeps out a web page whose own name has been made to lead to a forwarded port.
func onlyLocalhost(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.Host)
		if ip, _ := netip.ParseAddr(host); !ip.IsLoopback() && host != "localhost" && r.Host != "localhost" {
			http.Error(w, "the debug routes answer only to localhost", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Server) serveServices(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), loopTimeout)
	defer cancel()
	services, err := s.proxy.Describe(ctx)
	if err != nil {
		http.Error(w, "an event loop is stuck", http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(debugapi.State{Version: version.String(), Services: services}) // the client has left
}

func (s *Server) serveTap(w http.ResponseWriter, r *http.Request) {
	filter, err := debugapi.ParseFilter(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	t, err := s.proxy.Taps().Open(filter)
	if err != nil {
		http.Error(w, err.Error(), http.StatusTooManyRequests)
		return
	}
	defer t.Close()
	w.Header().Set("Content-Type", "application/x-ndjson")
	_ = writeEvents(r.Context(), t, w, http.NewResponseController(w).Flush) // the client has left
}

// LogAccess writes a line of JSON for each exchange until ctx ends. started is
// called once none can be missed.
func (s *Server) LogAccess(ctx context.Context, to io.Writer, started func()) error {
	t, err := s.proxy.Taps().Open(debugapi.Filter{})
	if started(); err != nil {
		return err
	}
	defer t.Close()
	if err := writeEvents(ctx, t, to, func() error { return nil }); err != nil {
		s.log.Error("The access log has stopped", "error", err)
	}
	return nil
}

// writeEvents flushes whenever it has caught up. When ctx ends it writes what is queued.
func writeEvents(ctx context.Context, t *tap.Tap, to io.Writer, flush func() error) error {
	lines := json.NewEncoder(to)
	for {
		if err := flush(); err != nil {
			return err
		}
		select {
		case e := <-t.Events:
			if err := lines.Encode(e); err != nil {
				return err
			}
		case <-ctx.Done():
		}
		for range len(t.Events) {
			if err := lines.Encode(<-t.Events); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // that is how a tap ends
		}
	}
}
