package admin

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/valyala/fasthttp"
	"golang.org/x/net/netutil"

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
	server := s.newHTTPServer(func(c *fasthttp.RequestCtx) { s.handleDebug(serving, c) })
	server.DisableKeepalive = true // see whileConnected
	server.ReadBufferSize = 8 << 10
	if err := server.Serve(netutil.LimitListener(patientListener{ln}, maxDebugClients)); err != nil {
		return fmt.Errorf("debug server: %w", err)
	}
	return nil
}

func (s *Server) handleDebug(serving context.Context, c *fasthttp.RequestCtx) {
	path := string(c.Path())
	switch profile, isProfile := strings.CutPrefix(path, profilesPath); {
	case !isLocalhost(string(c.Host())):
		fail(c, fasthttp.StatusForbidden, "the debug routes answer only to localhost")
	case path == debugapi.ServicesPath:
		s.serveServices(serving, c)
	case path == debugapi.TapPath:
		s.serveTap(whileConnected(serving, c.Conn()), c)
	case isProfile:
		s.serveProfile(whileConnected(serving, c.Conn()), c, profile)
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
	s.stream(c, "application/json", func(w *bufio.Writer) error {
		return json.NewEncoder(w).Encode(debugapi.State{Version: version.String(), Services: services})
	})
}

// stream sends the head of a 200 at once, and then what write writes. That runs
// on a goroutine of its own, outlives the handler, and must not use c.
func (s *Server) stream(c *fasthttp.RequestCtx, contentType string, write func(*bufio.Writer) error) {
	c.SetContentType(contentType)
	c.Response.ImmediateHeaderFlush = true
	c.SetBodyStreamWriter(func(w *bufio.Writer) {
		defer func() { s.survive(recover()) }()
		_ = write(w) // the client has left
	})
}
