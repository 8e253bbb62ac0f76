//go:build linux

package fidelity

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// call is a request that every client can make and every server can answer.
type call struct {
	Method, Path string
	Upload       string // "", "sized" or "chunked"; the body is the payload
	Expect       bool   // wait for 100 Continue before the upload
}

// calls ends with one that leaves its connection unfit for more.
var calls = []call{
	{Method: "PUT", Path: "/stored/a", Upload: "sized"},
	{Method: "GET", Path: "/stored/a"},
	{Method: "HEAD", Path: "/stored/a"},
	{Method: "PUT", Path: "/stored/b", Upload: "chunked", Expect: true},
	{Method: "GET", Path: "/stored/b"},
	{Method: "GET", Path: "/empty"},
	{Method: "GET", Path: "/trailers"},
	{Method: "GET", Path: "/missing"},
	{Method: "PUT", Path: "/denied", Upload: "sized", Expect: true},
}

var payload = func() []byte {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}()

func digest(body []byte) string { return fmt.Sprintf("%x", sha256.Sum256(body)) }

// A client makes the calls, and returns each reply's status, fields and digest.
type client func(t *testing.T, server netip.AddrPort, calls []call) (transcript string)

// A server starts afresh.
type server func(t *testing.T) netip.AddrPort

var clockFields = regexp.MustCompile(`(?im)^(date|last-modified|etag): .*\n`)

// compare wants a client to see the same through Weir as without.
func compare(t *testing.T, c client, s server, calls []call) {
	t.Parallel()
	direct := clockFields.ReplaceAllString(c(t, s(t), calls), "")
	if n := strings.Count(direct, digest(payload)); n != 2 {
		t.Fatalf("with no proxy, %d of the 2 uploads came back:\n%s", n, direct)
	}
	w := startWeir(t, s(t))
	if proxied := clockFields.ReplaceAllString(c(t, w.Address, calls), ""); proxied != direct {
		t.Errorf("through Weir:\n%s\nwith no proxy:\n%s", proxied, direct)
	}
	w.wantCounts(len(calls), 0)
}

func TestGoClientSeesTheSameOfAGoServer(t *testing.T) { compare(t, goClient, goServer, calls) }

func goServer(t *testing.T) netip.AddrPort { return serve(t, goHandler()) }

func goHandler() http.Handler {
	var stored atomic.Pointer[[]byte]
	mux := http.NewServeMux()
	mux.HandleFunc("PUT /stored/", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a failure shows in the digest
		stored.Store(&body)
		w.WriteHeader(http.StatusCreated)
	})
	mux.HandleFunc("GET /stored/", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(*stored.Load()))
	})
	mux.HandleFunc("/empty", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("/denied", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	mux.HandleFunc("/trailers", func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoAtLeast(1, 1) {
			w.WriteHeader(http.StatusEarlyHints)
		}
		w.Header().Set("Trailer", "X-Sum")
		fmt.Fprint(w, "text")
		w.Header().Set("X-Sum", "1")
	})
	return mux
}

func goClient(t *testing.T, server netip.AddrPort, calls []call) string {
	c := http.Client{Timeout: proc.Patience, Transport: &http.Transport{ExpectContinueTimeout: 2 * proc.Patience}}
	defer c.CloseIdleConnections()
	var transcript strings.Builder
	for _, call := range calls {
		var body io.Reader
		if call.Upload != "" {
			body = bytes.NewReader(payload)
		}
		request, err := http.NewRequestWithContext(t.Context(), call.Method, "http://"+server.String()+call.Path, body)
		must(t, err)
		if call.Upload == "chunked" {
			request.ContentLength = -1
		}
		if call.Expect {
			request.Header.Set("Expect", "100-continue")
		}
		reply, err := c.Do(request)
		must(t, err)
		content, err := io.ReadAll(reply.Body)
		must(t, err)
		must(t, reply.Body.Close())
		fmt.Fprintln(&transcript, reply.Proto, reply.Status, reply.TransferEncoding, reply.Close, reply.Trailer, digest(content))
		must(t, reply.Header.Write(&transcript))
	}
	return transcript.String()
}

func TestGoPeersStreamBothWaysAtOnce(t *testing.T) {
	t.Parallel()
	w := startWeir(t, serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		control, piece := http.NewResponseController(w), make([]byte, 32<<10)
		err := control.EnableFullDuplex()
		for err == nil {
			if err := control.Flush(); err != nil {
				return
			}
			var n int
			n, err = r.Body.Read(piece)
			_, _ = w.Write(piece[:n]) // the next flush fails too
		}
	})))
	body, upload := io.Pipe()
	c := http.Client{Timeout: proc.Patience, Transport: &http.Transport{}}
	defer c.CloseIdleConnections()
	reply, err := c.Post("http://"+w.Address.String(), "text/plain", body)
	must(t, err)
	defer reply.Body.Close()
	for piece := range slices.Chunk(payload, 10_000) {
		echo := make([]byte, len(piece))
		_, err := upload.Write(piece)
		must(t, err)
		if _, err := io.ReadFull(reply.Body, echo); err != nil || !bytes.Equal(echo, piece) {
			t.Fatalf("the echo differs: %v", err)
		}
	}
	must(t, upload.Close())
	if rest, err := io.ReadAll(reply.Body); err != nil || len(rest) > 0 {
		t.Errorf("after the echo came %d bytes and %v", len(rest), err)
	}
	w.wantCounts(1, 0)
}
