// Package admin serves /live, /ready, /serving, /metrics and the application's
// probes, on goroutines of its own.
package admin

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/dataplane/internal/otlp"
	"github.com/weirmesh/weir/dataplane/internal/probe"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
)

// The port is open to the cluster without authentication, so what a client can
// make it hold is small and bounded.
const (
	maxClients  = 256
	maxScrapes  = 4
	ioTimeout   = 10 * time.Second
	idleTimeout = 2 * time.Minute
	// loopTimeout is how long a loop may take to answer before it counts as stuck.
	loopTimeout = 5 * time.Second
)

const (
	plainText = "text/plain; charset=utf-8"
	loopStuck = "an event loop is stuck"
)

// Server is the admin server of one proxy.
type Server struct {
	// Ready is what /ready reports.
	Ready atomic.Bool
	// Probes answers on its own paths. It may be replaced before Serve is called.
	Probes *probe.Relay

	serving          atomic.Pointer[func() error]
	discovery        atomic.Pointer[Discovery]
	exportsEndpoints atomic.Bool
	spans            atomic.Pointer[otlp.Queue]

	proxy   *proxy.Proxy
	scrapes chan struct{} // one for each in progress
	log     *slog.Logger
}

// New makes a server that is not ready.
func New(p *proxy.Proxy, log *slog.Logger) *Server {
	return &Server{Probes: probe.NewRelay(nil, log), proxy: p, scrapes: make(chan struct{}, maxScrapes), log: log}
}

func (s *Server) handle(c *fasthttp.RequestCtx) {
	switch string(c.Path()) {
	case "/live":
		answer(c, s.loopsTurn(), "live\n", loopStuck)
	case "/ready":
		answer(c, s.Ready.Load(), "ready\n", "not ready")
	case "/serving":
		s.answerServing(c)
	case "/metrics":
		s.scrape(c)
	default:
		served := s.Probes.Serve(c)
		if !served {
			fail(c, fasthttp.StatusNotFound, "not found; try /live, /ready or /metrics")
		}
	}
}

// CheckServing has /serving fail, which keeps a pod out of its Services, whenever
// check says why callers cannot be served.
func (s *Server) CheckServing(check func() error) { s.serving.Store(&check) }

func (s *Server) answerServing(c *fasthttp.RequestCtx) {
	if check := s.serving.Load(); check != nil {
		if err := (*check)(); err != nil {
			fail(c, fasthttp.StatusServiceUnavailable, err.Error())
			return
		}
	}
	c.SetBodyString("serving\n")
}

func (s *Server) loopsTurn() bool {
	ctx, cancel := context.WithTimeout(context.Background(), loopTimeout)
	defer cancel()
	return s.proxy.Ping(ctx) == nil
}

func answer(c *fasthttp.RequestCtx, ok bool, yes, no string) {
	if ok {
		c.SetBodyString(yes)
	} else {
		fail(c, fasthttp.StatusServiceUnavailable, no)
	}
}
