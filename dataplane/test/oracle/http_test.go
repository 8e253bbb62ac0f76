package oracle

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/live"
)

// version is one of HTTP, in cleartext.
type version int

const (
	http1 version = iota
	http2
)

var versions = map[string]version{"HTTP1": http1, "HTTP2": http2}

// The outcomes that tests expect. Others are a status with its Proxy-Status, or an error.
const (
	served   = "200"
	timedOut = "the caller's deadline passed"
)

type connKey struct{}

// newHTTPServer speaks both versions. A request's context has its connection under connKey.
func newHTTPServer(handler http.HandlerFunc) *http.Server {
	s := &http.Server{
		Handler: handler, Protocols: new(http.Protocols), ErrorLog: log.New(io.Discard, "", 0),
		ConnContext: func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
	}
	s.Protocols.SetHTTP1(true)
	s.Protocols.SetUnencryptedHTTP2(true)
	return s
}

func serveHTTP(t *testing.T, handler http.HandlerFunc) netip.AddrPort {
	return runHTTP(t, newHTTPServer(handler), listen(t))
}

func runHTTP(t *testing.T, s *http.Server, ln net.Listener) netip.AddrPort {
	go s.Serve(ln) //nolint:errcheck // it ends when it is closed
	t.Cleanup(func() { _ = s.Close() })
	return addressOf(ln)
}

func answer(http.ResponseWriter, *http.Request) {}

// echo sends its head at once, and then each piece of the body as it comes.
func echo(w http.ResponseWriter, r *http.Request) {
	piece := make([]byte, 32<<10)
	for more := true; more && http.NewResponseController(w).Flush() == nil; {
		n, err := r.Body.Read(piece)
		_, _ = w.Write(piece[:n])
		more = err == nil
	}
}

const httpServerRole = "http-server"

func playHTTPServer(string) error {
	ln, err := net.Listen("tcp", anyPort)
	if err != nil {
		return err
	}
	go newHTTPServer(echo).Serve(ln) //nolint:errcheck // it ends with the process
	return live.Tell(addressOf(ln))
}

// spawnServer starts a server that can be stopped.
func spawnServer(t *testing.T, role string) (p *live.Process, address netip.AddrPort) {
	p = live.Spawn(t, role, "")
	p.Hear(&address)
	return p, address
}

// client has connections of its own.
type client struct{ *http.Transport }

func newClient(t *testing.T, v version) client {
	c := client{&http.Transport{Protocols: new(http.Protocols), MaxIdleConnsPerHost: 1000}}
	c.Protocols.SetHTTP1(v == http1)
	c.Protocols.SetUnencryptedHTTP2(v == http2)
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func newRequest(ctx context.Context, method string, to netip.AddrPort, path string, body io.Reader) *http.Request {
	r, err := http.NewRequestWithContext(ctx, method, "http://"+to.String()+path, body)
	if err != nil {
		panic(err)
	}
	return r
}

func (c client) get(ctx context.Context, to netip.AddrPort, path string) string {
	return c.do(newRequest(ctx, http.MethodGet, to, path, nil))
}

func (c client) do(r *http.Request) string {
	return outcomeOf(c.RoundTrip(r))
}

// outcomeOf reads a reply to its end.
func outcomeOf(reply *http.Response, err error) string {
	if err == nil {
		defer reply.Body.Close()
		_, err = io.Copy(io.Discard, reply.Body)
	}
	var ofSocket *net.OpError
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return timedOut
	case errors.As(err, &ofSocket): // without its ports, so that like failures are counted together
		return ofSocket.Err.Error()
	case err != nil:
		return err.Error()
	}
	return strings.TrimSpace(strconv.Itoa(reply.StatusCode) + " " + reply.Header.Get("Proxy-Status"))
}

// duplex is a request whose body the test writes while it reads the reply's.
type duplex struct {
	io.Writer
	io.Reader
}

// open sends a request that has no body yet, and waits for the head of a 200.
func open(t *testing.T, transport http.RoundTripper, r *http.Request) (duplex, error) {
	body, writer := io.Pipe()
	context.AfterFunc(r.Context(), func() { _ = writer.CloseWithError(r.Context().Err()) })
	r.Body = body
	reply, err := transport.RoundTrip(r)
	if err != nil {
		return duplex{}, err
	}
	t.Cleanup(func() { _ = reply.Body.Close() })
	if reply.StatusCode != http.StatusOK {
		return duplex{}, errors.New(outcomeOf(reply, nil))
	}
	return duplex{writer, reply.Body}, nil
}

// expectEcho reads while it writes, so text may be longer than any window.
func expectEcho(t *testing.T, peer io.ReadWriter, text string) {
	t.Helper()
	if err := tryEcho(peer, text); err != nil {
		t.Fatalf("no echo: %v", err)
	}
}

func tryEcho(peer io.ReadWriter, text string) error {
	written := make(chan error, 1)
	go func() {
		_, err := io.WriteString(peer, text)
		written <- err
	}()
	got := make([]byte, len(text))
	if _, err := io.ReadFull(peer, got); err != nil {
		return err
	}
	var changed error
	if string(got) != text {
		changed = errors.New("other bytes came back")
	}
	return cmp.Or(changed, <-written)
}

// numberIn is the number of a request to "/7".
func numberIn(r *http.Request) (n int, ok bool) {
	n, err := strconv.Atoi(r.URL.Path[1:])
	return n, err == nil
}

func numbered(n int) string { return "/" + strconv.Itoa(n) }
