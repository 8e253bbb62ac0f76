package caller

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"testing"
	"time"
)

func callOnce(t *testing.T, handler http.HandlerFunc) Results {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	c := New(netip.MustParseAddrPort(server.Listener.Addr().String()), 10*time.Second)
	defer c.Close()
	return Results{c.Do(http.MethodGet)}
}

func TestReplyToAnotherRequestIsAFault(t *testing.T) {
	results := callOnce(t, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set(IDField, "0") })
	if err := results.Check(""); !errors.Is(err, ErrWrongReply) || results.Failed() != 1 {
		t.Errorf("got %v and %d failures", err, results.Failed())
	}
}

func TestBodyThatNoBackendSendsIsAFault(t *testing.T) {
	results := callOnce(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(IDField, r.Header.Get(IDField))
		_, _ = io.WriteString(w, "b")
	})
	if err := results.Check("a", "b"); err != nil {
		t.Error(err)
	}
	if results.Check("a") == nil {
		t.Error("an unknown body passed")
	}
}

func TestCallerOverOneConnectionNeverDials(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a") }))
	defer server.Close()
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	c := Over(conn, 10*time.Second)
	if err := errors.Join(c.Do(http.MethodGet).Want("a"), c.Last().Want("a")); err != nil {
		t.Error(err)
	}
	if r := c.Do(http.MethodGet); !errors.Is(r.Err, net.ErrClosed) {
		t.Errorf("after the last request: got %+v", r)
	}
}
