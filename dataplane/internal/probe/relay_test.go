package probe

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/valyala/fasthttp"
	"google.golang.org/grpc"
	healthserver "google.golang.org/grpc/health"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testport"
)

const (
	noReply = 0
	agent   = "kube-probe/1.34"
)

func listen(t *testing.T) (net.Listener, uint16) {
	t.Helper()
	ln, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ln.Close() })
	return ln, portOf(ln)
}

func portOf(ln net.Listener) uint16 { return ln.Addr().(*net.TCPAddr).AddrPort().Port() }

func closedPort(t *testing.T) uint16 {
	t.Helper()
	address, err := testport.Reserve()
	if err != nil {
		t.Fatal(err)
	}
	return address.Port()
}

func application(t *testing.T, start func(http.Handler) *httptest.Server, handler http.HandlerFunc) uint16 {
	t.Helper()
	server := start(handler)
	t.Cleanup(server.Close)
	return portOf(server.Listener)
}

// relay serves the probe as /p, and calls arrived for each request.
func relay(t *testing.T, p mesh.Probe, arrived func()) (url string) {
	t.Helper()
	probes, err := mesh.ParseProbes(mesh.Probes{"/p": p}.String())
	if err != nil {
		t.Fatal(err)
	}
	r := NewRelay(probes, slog.New(slog.DiscardHandler))
	ln, _ := listen(t)
	go func() {
		_ = fasthttp.Serve(ln, func(c *fasthttp.RequestCtx) {
			arrived()
			if !r.Serve(c) {
				c.SetStatusCode(http.StatusTeapot)
			}
		})
	}()
	return "http://" + ln.Addr().String()
}

// ask fails the test if the reply tells more than a status.
func ask(t *testing.T, url, agent string) int {
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	request.Header = http.Header{"User-Agent": {agent}, "X-Smuggled": {"1"}}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return noReply
	}
	defer reply.Body.Close()
	if body, _ := io.ReadAll(reply.Body); len(body) > 0 || reply.Header.Get("X-Secret")+reply.Header.Get("Location") != "" {
		t.Errorf("the relay passed on %v and %q", reply.Header, body)
	}
	return reply.StatusCode
}

func TestProbesGetTheAnswersThatTheKubeletWould(t *testing.T) {
	var secured uint16
	routes := func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Secret", "1")
		n, _ := strconv.Atoi(r.URL.RawQuery)
		switch r.URL.Path {
		case "/status":
			w.WriteHeader(n)
			fmt.Fprint(w, "secret")
		case "/hops":
			if n > 0 {
				http.Redirect(w, r, fmt.Sprintf("/hops?%d", n-1), http.StatusFound)
			}
		case "/to-tls":
			http.Redirect(w, r, fmt.Sprintf("https://127.0.0.1:%d/status?418", secured), http.StatusFound)
		case "/away":
			http.Redirect(w, r, fmt.Sprintf("https://localhost:%d/status?500", secured), http.StatusFound)
		case "/cut":
			w.Header().Set("Content-Length", "100")
		case "/endless":
			fmt.Fprint(w, strings.Repeat("x", 2*maxBody))
			fallthrough
		case "/hang":
			<-r.Context().Done()
		case "/unauthorized":
			if r.Header.Get("Authorization") != "" {
				panic(http.ErrAbortHandler)
			}
		}
	}
	secured = application(t, httptest.NewTLSServer, routes)
	plain, closed := application(t, httptest.NewServer, routes), closedPort(t)
	ln, rpc := listen(t)
	server, states := grpc.NewServer(), healthserver.NewServer()
	states.SetServingStatus("down", health.HealthCheckResponse_NOT_SERVING)
	health.RegisterHealthServer(server, states)
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(server.Stop)
	securedRPC := application(t, func(h http.Handler) *httptest.Server {
		s := httptest.NewUnstartedServer(h)
		s.EnableHTTP2 = true
		s.StartTLS()
		return s
	}, server.ServeHTTP)

	get := func(path string) mesh.Probe {
		return mesh.Probe{Kind: mesh.ProbeHTTP, Port: plain, Path: path, TimeoutSeconds: 60}
	}
	for name, c := range map[string]struct {
		mesh.Probe
		want int
	}{
		"success":                    {get("/status?201"), 201},
		"failure":                    {get("/status?500"), 500},
		"no leading slash":           {get("status?202"), 202},
		"nine redirects":             {get("/hops?9"), 200},
		"ten redirects":              {get("/hops?10"), 502},
		"redirect to another port":   {get("/to-tls"), 418},
		"redirect to another host":   {get("/away"), 302},
		"body cut short":             {get("/cut"), 502},
		"endless body":               {get("/endless"), 200},
		"timeout":                    {mesh.Probe{Kind: mesh.ProbeHTTP, Port: plain, Path: "/hang"}, 504},
		"HTTP, nobody listens":       {mesh.Probe{Kind: mesh.ProbeHTTP, Port: closed, TimeoutSeconds: 60}, 502},
		"HTTPS":                      {mesh.Probe{Kind: mesh.ProbeHTTPS, Port: secured, TimeoutSeconds: 60}, 200},
		"HTTPS to a plain server":    {mesh.Probe{Kind: mesh.ProbeHTTPS, Port: plain, TimeoutSeconds: 60}, 502},
		"TCP":                        {mesh.Probe{Kind: mesh.ProbeTCP, Port: plain, TimeoutSeconds: 60}, 200},
		"TCP, nobody listens":        {mesh.Probe{Kind: mesh.ProbeTCP, Port: closed, TimeoutSeconds: 60}, 502},
		"gRPC":                       {mesh.Probe{Kind: mesh.ProbeGRPC, Port: rpc, TimeoutSeconds: 60}, 200},
		"gRPC over TLS":              {mesh.Probe{Kind: mesh.ProbeGRPCTLS, Port: securedRPC, TimeoutSeconds: 60}, 200},
		"h2c, to a gRPC server":      {mesh.Probe{Kind: mesh.ProbeH2C, Port: rpc, TimeoutSeconds: 60}, 415},
		"gRPC, not serving":          {mesh.Probe{Kind: mesh.ProbeGRPC, Port: rpc, Service: "down", TimeoutSeconds: 60}, 503},
		"gRPC, unknown service":      {mesh.Probe{Kind: mesh.ProbeGRPC, Port: rpc, Service: "other", TimeoutSeconds: 60}, 502},
		"hook answered with 500":     {mesh.Probe{Kind: mesh.ProbeHTTP, Hook: true, Port: plain, Path: "/status?500"}, 200},
		"hook, nobody listens":       {mesh.Probe{Kind: mesh.ProbeHTTP, Hook: true, Port: closed}, noReply},
		"HTTPS hook, plain server":   {mesh.Probe{Kind: mesh.ProbeHTTPS, Hook: true, Port: plain, Path: "/unauthorized", Headers: []mesh.ProbeHeader{{Name: "Authorization", Value: "x"}}}, 200},
		"hook with a body cut short": {mesh.Probe{Kind: mesh.ProbeHTTP, Hook: true, Port: plain, Path: "/cut"}, 200},
	} {
		t.Run(name, func(t *testing.T) {
			if got := ask(t, relay(t, c.Probe, func() {})+"/p", agent); got != c.want {
				t.Errorf("got %d, want %d", got, c.want)
			}
		})
	}
}

func TestApplicationSeesTheProbesOwnRequestAndNothingOfTheCallers(t *testing.T) {
	seen := make(chan *http.Request, 1)
	port := application(t, httptest.NewServer, func(_ http.ResponseWriter, r *http.Request) { seen <- r })
	own := fmt.Sprintf("127.0.0.1:%d", port)
	for _, c := range []struct {
		agent, host string
		headers     []mesh.ProbeHeader
		want        http.Header
	}{
		{agent, own, nil, http.Header{"User-Agent": {agent}, "Accept": {"*/*"}}},
		{"${jndi:x}", own, nil, http.Header{"User-Agent": {"kube-probe/"}, "Accept": {"*/*"}}},
		{
			agent, "shop.test",
			[]mesh.ProbeHeader{{Name: "host", Value: "shop.test"}, {Name: "Accept"}, {Name: "User-Agent", Value: "me"}, {Name: "X-A", Value: "$(A)"}, {Name: "X-A", Value: "2"}},
			http.Header{"User-Agent": {"me"}, "X-A": {"$(A)", "2"}},
		},
	} {
		url := relay(t, mesh.Probe{Kind: mesh.ProbeHTTP, Port: port, Path: "/a%2Fb?c=d", Headers: c.headers, TimeoutSeconds: 60}, func() {})
		if got := ask(t, url+"/p/more", c.agent); got != http.StatusTeapot {
			t.Errorf("a path that is no probe's got %d", got)
		}
		if got := ask(t, url+"/p?smuggled=1", c.agent); got != http.StatusOK {
			t.Fatalf("got %d", got)
		}
		r := <-seen
		r.Header.Del("Connection")
		if r.Host != c.host || r.RequestURI != "/a%2Fb?c=d" || !reflect.DeepEqual(r.Header, c.want) {
			t.Errorf("the application saw %s%s with %v, want %s and %v", r.Host, r.RequestURI, r.Header, c.host, c.want)
		}
	}
}

func TestCrowdOfCallersMakesOneCheckAtATimeAndGetsNoStaleFailure(t *testing.T) {
	const crowd = 20
	var arrivals, callers sync.WaitGroup
	var checks, atWork, failures atomic.Int32
	arrivals.Add(crowd)
	port := application(t, httptest.NewServer, func(w http.ResponseWriter, _ *http.Request) {
		if atWork.Add(1) > 1 {
			t.Error("two checks are at work at once")
		}
		defer atWork.Add(-1)
		arrivals.Wait()
		if checks.Add(1) == 1 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	url := relay(t, mesh.Probe{Kind: mesh.ProbeHTTP, Port: port, TimeoutSeconds: 60}, arrivals.Done)
	for range crowd {
		callers.Go(func() {
			if ask(t, url+"/p", agent) != http.StatusOK {
				failures.Add(1)
			}
		})
	}
	callers.Wait()
	if failures.Load() != 1 {
		t.Errorf("%d callers got a failure, want only the one whose check failed", failures.Load())
	}
}

func TestStrangersCheckOfAnotherAddressDoesNotAnswerForTheKubelet(t *testing.T) {
	port := application(t, httptest.NewServer, func(http.ResponseWriter, *http.Request) {})
	stuck, err := net.Listen("tcp", net.JoinHostPort("127.0.0.2", strconv.Itoa(int(port))))
	if err != nil {
		t.Fatal(err)
	}
	defer stuck.Close()
	p := NewRelay(mesh.Probes{"/p": {Kind: mesh.ProbeHTTP, Port: port, Path: "/", TimeoutSeconds: 5}}, slog.New(slog.DiscardHandler)).probes["/p"]
	go p.share(target{Probe: &p.Probe, address: stuck.Addr().String(), agent: "kube-probe/"})
	conn, err := stuck.Accept()
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	status, own := p.share(target{Probe: &p.Probe, address: net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))), agent: "kube-probe/"})
	if status != http.StatusOK || !own {
		t.Errorf("the kubelet got %d; from a check of its own: %v", status, own)
	}
}
