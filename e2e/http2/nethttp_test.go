//go:build linux

package http2

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// payload is several times any window.
var payload = func() []byte {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}()

func onlyH2C() *http.Protocols {
	var p http.Protocols
	p.SetUnencryptedHTTP2(true)
	return &p
}

// serveGo runs net/http's server, which allows so many streams on a connection.
func serveGo(t *testing.T, streams int) netip.AddrPort {
	t.Helper()
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // it fails if the caller has gone
		fmt.Fprint(w, "Hello, world!")
	})
	mux.HandleFunc("/payload", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(payload) })
	mux.HandleFunc("/echo", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "X-Sum")
		_, _ = io.Copy(w, r.Body)
		w.Header().Set("X-Sum", r.Trailer.Get("X-Sum"))
	})
	mux.HandleFunc("/hints", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusEarlyHints) })
	mux.HandleFunc("/denied", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no", http.StatusForbidden) })
	mux.HandleFunc("/abort", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	return serveH2C(t, &http.HTTP2Config{MaxConcurrentStreams: streams}, mux.ServeHTTP)
}

// serveH2C runs net/http's server until the test ends. config may be nil.
func serveH2C(t *testing.T, config *http.HTTP2Config, handler http.HandlerFunc) netip.AddrPort {
	t.Helper()
	listener, address, err := proc.Listen()
	must(t, err)
	server := &http.Server{Handler: handler, Protocols: onlyH2C(), HTTP2: config}
	go func() { _ = server.Serve(listener) }() // ends with Close
	t.Cleanup(func() { server.Close() })
	return address
}

func goClient(t *testing.T) *http.Client {
	client := &http.Client{Transport: &http.Transport{Protocols: onlyH2C(), ExpectContinueTimeout: proc.Patience}, Timeout: 2 * proc.Patience}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

// tell makes a request, and describes all that came of it.
func tell(t *testing.T, client *http.Client, method, url string) string {
	var transcript strings.Builder
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{Got1xxResponse: func(status int, _ textproto.MIMEHeader) error {
		fmt.Fprintln(&transcript, status)
		return nil
	}})
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return err.Error()
	}
	if method != http.MethodGet && method != http.MethodHead {
		request.Body, request.Trailer = io.NopCloser(bytes.NewReader(payload)), http.Header{"X-Sum": {largeTrailer}}
	}
	if method == http.MethodPut {
		request.Header.Set("Expect", "100-continue")
	}
	reply, err := client.Do(request)
	if err != nil {
		_, reason, _ := strings.Cut(err.Error(), "; ") // what comes before names the address
		return "failed: " + reason
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	reply.Header.Del("Date")
	fmt.Fprintf(&transcript, "%s %s %v, %d bytes %x %v, trailers %x", reply.Proto, reply.Status, reply.Header,
		len(body), sha256.Sum256(body), err, sha256.Sum256(fmt.Append(nil, reply.Trailer)))
	return transcript.String()
}

func TestGoSeesTheSameOfGo(t *testing.T) {
	t.Parallel()
	server, client := serveGo(t, 100), goClient(t)
	w := startWeir(t, "retries: {attempts: 0}", server)
	for _, c := range []struct{ method, path, want string }{
		{"GET", "/", "13 bytes"},
		{"HEAD", "/", " 0 bytes"},
		{"GET", "/payload", "3145728 bytes"},
		{"POST", "/echo", "3145728 bytes"},
		{"PUT", "/", "100\nHTTP/2.0 200"},
		{"GET", "/hints", "103\nHTTP/2.0 200"},
		{"POST", "/denied", "403"},
		{"PUT", "/denied", "403"},
		{"GET", "/abort", "INTERNAL_ERROR"},
	} {
		direct, proxied := tell(t, client, c.method, "http://"+server.String()+c.path), tell(t, client, c.method, "http://"+w.Address.String()+c.path)
		if proxied != direct || !strings.Contains(direct, c.want) {
			t.Errorf("%s %s, which should show %q\ndirect:  %s\nproxied: %s", c.method, c.path, c.want, direct, proxied)
		}
	}
	if n := w.Count("weir_requests_total", nil); n != 9 {
		t.Errorf("%d requests were counted", n)
	}
}

func TestManyTransfersShareConnectionsThatAllowFewStreams(t *testing.T) {
	t.Parallel()
	server, client := serveGo(t, 3), goClient(t)
	w := startWeir(t, "pool: {maxConnections: 2, pendingTimeout: 0s}", server)
	want := tell(t, client, "POST", "http://"+server.String()+"/echo")
	tell(t, client, "GET", "http://"+w.Address.String()) // or the client dials once for each
	var load errgroup.Group
	for range 16 {
		load.Go(func() error {
			if got := tell(t, client, "POST", "http://"+w.Address.String()+"/echo"); got != want {
				return fmt.Errorf("got  %s\nwant %s", got, want)
			}
			return nil
		})
	}
	must(t, load.Wait())
	w.wantRelayed()
}
