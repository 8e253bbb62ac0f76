package dataplane

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/weirmesh/weir/endpoints/file"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/testport"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func reserve(t *testing.T) netip.AddrPort {
	t.Helper()
	address, err := testport.Reserve()
	check(t, err)
	return address
}

// lines is a log that a test can wait on.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (l lines) await(t *testing.T, text string) (line string) {
	t.Helper()
	for !strings.Contains(line, text) {
		select {
		case line = <-l:
		case <-time.After(time.Minute):
			t.Fatalf("no line has %q", text)
		}
	}
	return line
}

func send(t *testing.T, method string, to netip.AddrPort, path string) *http.Response {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, "http://"+to.String()+path, nil)
	check(t, err)
	reply, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: time.Minute}).Do(request)
	check(t, err)
	return reply
}

func want(t *testing.T, to netip.AddrPort, path string, status int, text string) {
	t.Helper()
	reply := send(t, http.MethodGet, to, path)
	defer reply.Body.Close()
	if body, err := io.ReadAll(reply.Body); err != nil || reply.StatusCode != status || !strings.Contains(string(body), text) {
		t.Errorf("%s: got %d %.200q, %v; want %d with %q", path, reply.StatusCode, body, err, status, text)
	}
}

// standalone is RunStandalone with one service.
type standalone struct {
	t                    *testing.T
	path                 string
	listen, admin, debug netip.AddrPort
	log, access          lines
	reload               chan os.Signal
	tracing              *Tracing
	stop                 context.CancelFunc
	wait                 func() error
}

func newStandalone(t *testing.T, backend http.HandlerFunc) *standalone {
	processors := runtime.GOMAXPROCS(0)
	t.Cleanup(func() { runtime.GOMAXPROCS(processors) })
	s := &standalone{
		t: t, path: filepath.Join(t.TempDir(), "weir.yaml"), listen: reserve(t), admin: reserve(t), debug: reserve(t),
		log: make(lines, 1000), access: make(lines, 1000), reload: make(chan os.Signal),
	}
	s.leadTo(backend)
	return s
}

func (s *standalone) leadTo(backend http.HandlerFunc) {
	server := httptest.NewServer(backend)
	s.t.Cleanup(server.Close)
	check(s.t, os.WriteFile(s.path, fmt.Appendf(nil, "{admin: '%s', workers: 2, services: [{name: web, listen: '%s', endpoints: ['%s']}]}",
		s.admin, s.listen, server.Listener.Addr()), 0o600))
}

func (s *standalone) start() {
	config, err := file.Load(s.path)
	check(s.t, err)
	var ctx context.Context
	ctx, s.stop = context.WithCancel(s.t.Context())
	ended := make(chan error, 1)
	go func() {
		o := Observation{Debug: s.debug, AccessLog: s.access, EndpointMetrics: true, Tracing: s.tracing}
		ended <- RunStandalone(ctx, config, s.reload, o, slog.New(slog.NewTextHandler(s.log, nil)))
	}()
	s.wait = sync.OnceValue(func() error { return <-ended })
	s.t.Cleanup(func() { _ = s.wait() })
}

func runStandalone(t *testing.T, backend http.HandlerFunc) *standalone {
	s := newStandalone(t, backend)
	s.start()
	s.log.await(t, "msg=Ready")
	return s
}

func answer(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func TestStandaloneServesItsFileAndFollowsAnEdit(t *testing.T) {
	s := runStandalone(t, answer("old"))
	want(t, s.admin, "/ready", 200, "ready")
	want(t, s.listen, "/a?secret", 200, "old")
	if line := s.access.await(t, `"path":"/a"`); !strings.Contains(line, `"status":200`) {
		t.Errorf("the access log has %s", line)
	}
	want(t, s.admin, "/metrics", 200, "\nweir_endpoint_healthy{")
	s.leadTo(answer("new"))
	s.reload <- syscall.SIGHUP
	s.log.await(t, "file reloaded")
	want(t, s.listen, "/", 200, "new")
}

func TestStandaloneTurnsUnreadyAndFinishesItsRequestsBeforeItStops(t *testing.T) {
	proceed := make(chan struct{})
	release := sync.OnceFunc(func() { close(proceed) })
	defer release()
	s := runStandalone(t, func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).Flush() // or the test finds no head
		<-proceed
		fmt.Fprint(w, "late")
	})
	reply := send(t, http.MethodGet, s.listen, "/")
	defer reply.Body.Close()
	s.stop()
	s.log.await(t, "Shutting down")
	want(t, s.admin, "/ready", 503, "not ready")
	release()
	if body, err := io.ReadAll(reply.Body); err != nil || string(body) != "late" {
		t.Errorf("the reply ends with %q, %v", body, err)
	}
	check(t, s.wait())
}

func TestStandaloneNamesTheAddressThatItCannotUse(t *testing.T) {
	taken := httptest.NewServer(nil)
	defer taken.Close()
	inUse := netip.MustParseAddrPort(taken.Listener.Addr().String())
	for text, spoil := range map[string]func(*standalone){
		"admin: listen":             func(s *standalone) { s.admin = inUse },
		"debug: listen":             func(s *standalone) { s.debug = inUse },
		"service web: listen":       func(s *standalone) { s.listen = inUse },
		"is not a loopback address": func(s *standalone) { s.debug = netip.AddrPortFrom(netip.IPv4Unspecified(), s.debug.Port()) },
	} {
		s := newStandalone(t, answer(""))
		spoil(s)
		s.leadTo(answer(""))
		s.start()
		if err := s.wait(); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func TestDebugRoutesDescribeAndTapTheProxy(t *testing.T) {
	s := runStandalone(t, answer("ok"))
	want(t, s.debug, debugapi.ServicesPath, 200, `"name":"web"`)
	want(t, s.debug, debugapi.TapPath+"?status=9", 400, "status")
	want(t, s.debug, debugapi.TapPath+"?%zz", 400, "escape")
	want(t, s.debug, "/", 404, "not found")

	tap := send(t, http.MethodGet, s.debug, debugapi.TapPath+"?path=/wanted")
	defer tap.Body.Close()
	want(t, s.listen, "/other", 200, "ok")
	want(t, s.listen, "/wanted", 200, "ok")
	var event debugapi.Event
	check(t, json.NewDecoder(bufio.NewReader(tap.Body)).Decode(&event))
	if event.Path != "/wanted" || event.Name != "web" || event.Status != 200 {
		t.Errorf("the tap's first event is %+v", event)
	}
}

func TestAdminAndDebugPortsNameTheMethodsThatTheyAllow(t *testing.T) {
	s := runStandalone(t, answer(""))
	for _, port := range []netip.AddrPort{s.admin, s.debug} {
		reply := send(t, http.MethodPost, port, debugapi.ServicesPath)
		reply.Body.Close()
		if reply.StatusCode != http.StatusMethodNotAllowed || reply.Header.Get("Allow") != "GET, HEAD" {
			t.Errorf("a POST got %d with %v", reply.StatusCode, reply.Header)
		}
	}
}
