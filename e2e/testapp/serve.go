package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// maxEcho is the largest body that a request with the query "echo" gets back.
const maxEcho = 16 << 20

// behaviour is how the server treats a request. The query "work=2s&status=503"
// sets it: for one request on the traffic port, or for all that follow when
// sent to /behave on the control port.
type behaviour struct {
	work   time.Duration
	status int
}

func (b behaviour) with(query url.Values) (behaviour, error) {
	var err error
	if query.Has("work") {
		if b.work, err = time.ParseDuration(query.Get("work")); err != nil {
			return b, fmt.Errorf("work: %w", err)
		}
	}
	if query.Has("status") {
		if b.status, err = strconv.Atoi(query.Get("status")); err != nil || b.status < 200 || b.status > 599 {
			return b, fmt.Errorf("status: %q is not from 200 to 599", query.Get("status"))
		}
	}
	return b, nil
}

type server struct {
	pod string

	mu    sync.Mutex
	usual behaviour
	stats wire.Stats
}

type trafficServer interface {
	Serve(net.Listener) error
	Shutdown(context.Context) error
}

// serve shuts down as most servers do: it closes its listener and idle
// connections at once, and finishes the requests at work. It then prints its stats.
func serve(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("serve", flag.ExitOnError)
	network := flags.String("network", "tcp", "tcp4 or tcp6, to take requests in one family only")
	address := flags.String("listen", fmt.Sprintf(":%d", wire.TrafficPort), "where to take requests and datagrams")
	useGRPC := flags.Bool("grpc", false, "serve gRPC's health check in place of HTTP/1.1")
	everyProtocol := flags.Bool("every-protocol", false, "serve gRPC, HTTPS and a protocol that greets, each on a port of its own")
	if err := flags.Parse(args); err != nil {
		return err
	}
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	s := &server{pod: pod, usual: behaviour{status: http.StatusOK}}

	// Listen before the control port can answer a readiness probe.
	listener, err := new(net.ListenConfig).Listen(ctx, *network, *address)
	if err != nil {
		return err
	}
	datagrams, err := new(net.ListenConfig).ListenPacket(ctx, "udp", *address)
	if err != nil {
		return err
	}
	var traffic trafficServer = &http.Server{Handler: s, ConnState: s.countConnection, ReadHeaderTimeout: time.Minute}
	if *useGRPC {
		traffic = newGRPCServer(s)
	}
	if *everyProtocol {
		if err := s.serveEveryProtocol(ctx); err != nil {
			return err
		}
	}
	routes := http.NewServeMux()
	routes.HandleFunc("/caller", serveCaller)
	routes.HandleFunc("/stats", s.serveStats)
	routes.HandleFunc("/behave", s.serveBehave)
	control := &http.Server{Addr: fmt.Sprintf(":%d", wire.ControlPort), Handler: routes, ReadHeaderTimeout: time.Minute}

	failed := make(chan error, 3)
	go func() { failed <- s.answerDatagrams(datagrams) }()
	go func() { failed <- traffic.Serve(listener) }()
	go func() { failed <- control.ListenAndServe() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		defer s.writeStats(os.Stdout)
		return traffic.Shutdown(context.WithoutCancel(ctx))
	}
}

func serveCaller(w http.ResponseWriter, r *http.Request) {
	ip, _, _ := net.SplitHostPort(r.RemoteAddr)
	fmt.Fprint(w, ip)
}

func (s *server) answerDatagrams(conn net.PacketConn) error {
	for {
		_, from, err := conn.ReadFrom(make([]byte, 1))
		if err != nil {
			return err
		}
		_, _ = conn.WriteTo([]byte(s.pod), from) // the caller notices a lost one
	}
}

// ServeHTTP works on when its caller has gone, as most servers do.
func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	usual := s.begin()
	defer s.finish()
	b, err := usual.with(r.URL.Query())
	reply := []byte(s.pod + "\n")
	switch {
	case err != nil:
	case r.URL.Query().Has("echo"):
		reply, err = io.ReadAll(http.MaxBytesReader(w, r.Body, maxEcho))
	case r.URL.Query().Has("via"):
		reply, err = callOn(r)
	case r.URL.Query().Has("head"):
		reply, err = httputil.DumpRequest(r, false)
	default:
		_, err = io.Copy(io.Discard, r.Body)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	time.Sleep(b.work)
	w.Header().Set(wire.PodHeader, s.pod)
	w.WriteHeader(b.status)
	_, _ = w.Write(reply) // the caller notices a failure
}

func (s *server) begin() behaviour {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Requests++
	s.stats.AtWork++
	s.stats.PeakAtWork = max(s.stats.PeakAtWork, s.stats.AtWork)
	return s.usual
}

func (s *server) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.AtWork--
}

func (s *server) countConnection(_ net.Conn, state http.ConnState) {
	if state == http.StateNew {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.stats.Connections++
	}
}

func (s *server) serveStats(w http.ResponseWriter, _ *http.Request) { s.writeStats(w) }

func (s *server) writeStats(w io.Writer) {
	s.mu.Lock()
	stats := s.stats
	s.mu.Unlock()
	_ = json.NewEncoder(w).Encode(stats)
}

func (s *server) serveBehave(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, err := s.usual.with(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.usual = b
}
