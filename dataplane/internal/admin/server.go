package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/netpoll"
)

// Serve answers requests until the listener is closed. It is not net/http's server, which
// makes garbage for every probe and scrape.
func (s *Server) Serve(ln net.Listener) error {
	clients := newClients(ln)
	server := &fasthttp.Server{
		Handler: func(c *fasthttp.RequestCtx) {
			defer s.contain(c)
			s.handle(c)
		},
		ErrorHandler:          refuse,
		ConnState:             clients.track,
		Concurrency:           4 * maxClients, // a closed client's goroutine takes a moment to end
		GetOnly:               true,           // so no body is ever read
		ReadTimeout:           ioTimeout,
		WriteTimeout:          ioTimeout,
		IdleTimeout:           idleTimeout,
		NoDefaultServerHeader: true,
		NoDefaultDate:         true, // its clock would wake an idle sidecar every second
		SecureErrorLogMessage: true,
		Logger:                slog.NewLogLogger(s.log.Handler(), slog.LevelDebug),
	}
	if err := server.Serve(clients); err != nil {
		return fmt.Errorf("admin server: %w", err)
	}
	return nil
}

// refuse answers a request that was not read to its end.
func refuse(c *fasthttp.RequestCtx, err error) {
	var broken net.Error
	switch {
	case errors.Is(err, fasthttp.ErrGetOnly):
		c.Response.Header.Set(fasthttp.HeaderAllow, "GET, HEAD")
		fail(c, fasthttp.StatusMethodNotAllowed, "only GET and HEAD are allowed")
	case errors.As(err, new(*fasthttp.ErrSmallBuffer)):
		fail(c, fasthttp.StatusRequestHeaderFieldsTooLarge, "the head is too large")
	case errors.As(err, &broken) && broken.Timeout():
		fail(c, fasthttp.StatusRequestTimeout, "the request took too long")
	default:
		fail(c, fasthttp.StatusBadRequest, "the request cannot be read")
	}
}

// contain, when deferred, has a handler's panic end only its client's connection.
func (s *Server) contain(c *fasthttp.RequestCtx) {
	value := recover()
	if value != nil {
		s.survive(value)
		c.Response.Reset()
		c.SetConnectionClose()
		fail(c, fasthttp.StatusInternalServerError, "a bug in the proxy; see its log")
	}
}

// survive counts and logs a recovered panic, or panics again if the process must end.
func (s *Server) survive(value any) {
	cause := netpoll.Recovered(value)
	survives := s.proxy.Panics().Survive(cause)
	if !survives {
		panic(cause)
	}
}

// fail stands in for c.Error, which would bring back the Date field and its clock.
func fail(c *fasthttp.RequestCtx, status int, why string) {
	c.SetStatusCode(status)
	c.SetContentType(plainText)
	c.SetBodyString(why + "\n")
}
