//go:build linux

package backend

import (
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/caller"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

func TestMain(m *testing.M) {
	Main()
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func start(t *testing.T, config Config, b Behaviour) *Server {
	t.Helper()
	g, err := proc.NewGroup()
	must(t, err)
	t.Cleanup(func() { must(t, g.Close()) })
	s, err := Start(g, config, b)
	must(t, err)
	return s
}

// send writes requests and, if told to, a FIN. It returns all that comes back.
func send(t *testing.T, s *Server, requests string, fin bool) string {
	t.Helper()
	conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(s.Address))
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	_, err = io.WriteString(conn, requests)
	must(t, err)
	if fin {
		must(t, conn.CloseWrite())
	}
	reply, err := io.ReadAll(conn)
	must(t, err)
	return string(reply)
}

func wantStats(t *testing.T, s *Server, want Stats) {
	t.Helper()
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		got, err := s.Stats()
		must(t, err)
		if got == want {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
}

const get = "GET / HTTP/1.1\r\nHost: test\r\n\r\n"

func TestOnlyACancellingServerStopsWorkOnFIN(t *testing.T) {
	for reaction, want := range map[Reaction]struct {
		statusLine string
		stats      Stats
	}{
		Close:     {"", Stats{Requests: 2, Connections: 2, AtWork: 2, PeakAtWork: 2}},
		Answer503: {"HTTP/1.1 503 Service Unavailable", Stats{Requests: 2, Connections: 2, AtWork: 2, PeakAtWork: 2}},
	} {
		s := start(t, Config{}, Behaviour{Work: time.Hour, OnFIN: reaction})
		for range 2 {
			if got, _, _ := strings.Cut(send(t, s, get, true), "\r\n"); got != want.statusLine {
				t.Errorf("%s: got %q, want %q", reaction, got, want.statusLine)
			}
		}
		wantStats(t, s, want.stats)
	}
	s := start(t, Config{}, Behaviour{Work: time.Hour, OnFIN: Cancel})
	send(t, s, get, true)
	wantStats(t, s, Stats{Requests: 1, Connections: 1, PeakAtWork: 1, Cancelled: 1})
}

func TestHungRequestFinishesAtTheNextChange(t *testing.T) {
	s := start(t, Config{}, Behaviour{Hang: true})
	c := caller.New(s.Address, 10*time.Second)
	defer c.Close()
	result := make(chan caller.Result, 1)
	go func() { result <- c.Do(http.MethodGet) }()
	wantStats(t, s, Stats{Requests: 1, Connections: 1, AtWork: 1, PeakAtWork: 1})
	must(t, s.Set(Behaviour{}))
	if r := <-result; !r.OK() {
		t.Errorf("got %+v", r)
	}
}

func TestRepeatedPOSTIsCounted(t *testing.T) {
	s := start(t, Config{}, Behaviour{})
	post := func(id string) string {
		return "POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n" + caller.IDField + ": " + id + "\r\n\r\n"
	}
	send(t, s, post("1")+post("2")+post("1"), true)
	wantStats(t, s, Stats{Requests: 3, Connections: 1, PeakAtWork: 1, Repeated: 1})
}

func TestIdleConnectionIsClosedWithoutAWord(t *testing.T) {
	s := start(t, Config{Body: "hello", IdleTimeout: time.Millisecond, CloseLag: time.Millisecond}, Behaviour{})
	got := send(t, s, get, false)
	if !strings.HasSuffix(got, "\r\n\r\nhello") || strings.Contains(got, "Connection:") || strings.Contains(got, "Keep-Alive:") {
		t.Errorf("got %q", got)
	}
}

func TestCallerSeesEachChangeAndHidesNoFailure(t *testing.T) {
	s := start(t, Config{Body: "hello"}, Behaviour{Work: time.Millisecond, OnFIN: Close})
	c := caller.New(s.Address, 10*time.Second)
	defer c.Close()
	if r := c.Do(http.MethodGet); !r.OK() || r.Body != "hello" {
		t.Errorf("healthy: got %+v", r)
	}
	must(t, s.Set(Behaviour{Status: http.StatusServiceUnavailable}))
	if r := c.Do(http.MethodPost); r.OK() || r.Status != http.StatusServiceUnavailable {
		t.Errorf("failing: got %+v", r)
	}
	wantStats(t, s, Stats{Requests: 2, Connections: 1, PeakAtWork: 1})
	s.Kill()
	if r := c.Do(http.MethodGet); r.Err == nil {
		t.Errorf("killed: got %+v", r)
	}
}
