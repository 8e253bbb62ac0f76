package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"strings"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/net/netutil"

	"github.com/weirmesh/weir/dataplane/internal/tap"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/version"
)

const maxDebugClients = 32

// ServeDebug answers the debug routes and pprof until the listener is closed.
// They have no authentication, so the listener must be on loopback.
//
// All of the program is resident in every pod, so this is the admin port's kind
// of server: net/http's and its pprof would add 0.8 MB.
func (s *Server) ServeDebug(ln net.Listener) error {
	serving, stop := context.WithCancel(context.Background())
	defer stop()
	server := &fasthttp.Server{
		Handler:               func(c *fasthttp.RequestCtx) { s.handleDebug(serving, c) },
		GetOnly:               true,
		DisableKeepalive:      true, // see whileConnected
		ReadBufferSize:        8 << 10,
		ReadTimeout:           ioTimeout,
		NoDefaultServerHeader: true,
		NoDefaultDate:         true,
		Logger:                slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	if err := server.Serve(netutil.LimitListener(patientListener{ln}, maxDebugClients)); err != nil {
		return fmt.Errorf("debug server: %w", err)
	}
	return nil
}

func (s *Server) handleDebug(serving context.Context, c *fasthttp.RequestCtx) {
	defer s.contain(c)
	path := string(c.Path())
	switch profile, isProfile := strings.CutPrefix(path, profilesPath); {
	case !isLocalhost(string(c.Host())):
		fail(c, fasthttp.StatusForbidden, "the debug routes answer only to localhost")
	case path == debugapi.ServicesPath:
		s.serveServices(serving, c)
	case path == debugapi.TapPath:
		s.serveTap(whileConnected(serving, c.Conn()), c)
	case isProfile:
		serveProfile(whileConnected(serving, c.Conn()), c, profile)
	default:
		fail(c, fasthttp.StatusNotFound, "not found")
	}
}

// isLocalhost keeps out a web page whose own name has been made to lead to a forwarded port.
func isLocalhost(hostField string) bool {
	host, _, _ := net.SplitHostPort(hostField)
	ip, _ := netip.ParseAddr(host)
	return ip.IsLoopback() || host == "localhost" || hostField == "localhost"
}

// whileConnected returns a context that ends when either side closes conn. It
// takes over the reading, so conn can carry no further request.
func whileConnected(ctx context.Context, conn net.Conn) context.Context {
	ctx, cancel := context.WithCancel(ctx)
	_ = conn.SetReadDeadline(time.Time{}) // if it is closed, so the read finds
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, conn)
	}()
	return ctx
}

func (s *Server) serveServices(ctx context.Context, c *fasthttp.RequestCtx) {
	ctx, cancel := context.WithTimeout(ctx, loopTimeout)
	defer cancel()
	services, err := s.proxy.Describe(ctx)
	if err != nil {
		fail(c, fasthttp.StatusServiceUnavailable, "an event loop is stuck")
		return
	}
	stream(c, "application/json", func(w *bufio.Writer) error {
		return json.NewEncoder(w).Encode(debugapi.State{Version: version.String(), Services: services})
	})
}

func (s *Server) serveTap(ctx context.Context, c *fasthttp.RequestCtx) {
	query, err := url.ParseQuery(string(c.URI().QueryString()))
	if err != nil {
		fail(c, fasthttp.StatusBadRequest, err.Error())
		return
	}
	filter, err := debugapi.ParseFilter(query)
	if err != nil {
		fail(c, fasthttp.StatusBadRequest, err.Error())
		return
	}
	t, err := s.proxy.Taps().Open(filter)
	if err != nil {
		fail(c, fasthttp.StatusTooManyRequests, err.Error())
		return
	}
	stream(c, "application/x-ndjson", func(w *bufio.Writer) error {
		defer t.Close()
		return writeEvents(ctx, t, w, w.Flush)
	})
}

// stream sends the head of a 200 at once, and then what write writes. That runs
// on a goroutine of its own, outlives the handler, and must not use c.
func stream(c *fasthttp.RequestCtx, contentType string, write func(*bufio.Writer) error) {
	c.SetContentType(contentType)
	c.Response.ImmediateHeaderFlush = true
	c.SetBodyStreamWriter(func(w *bufio.Writer) { _ = write(w) }) // the client has left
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
