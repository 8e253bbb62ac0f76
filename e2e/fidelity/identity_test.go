//go:build linux && e2e

package fidelity

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/live"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/endpoints"
)

// witness is a server that answers each request with the callers that it names, as "[a,b]".
type witness struct {
	address netip.AddrPort
	http2   bool
}

func startWitnesses(t *testing.T) map[string]witness {
	t.Helper()
	golang := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body) // for the trailers, of which a broken body has none
		fmt.Fprintf(w, "[%s]", strings.Join(slices.Concat(r.Header.Values("Weir-Caller"), r.Trailer.Values("Weir-Caller")), ","))
	}))
	nginx := func(parameters string) netip.AddrPort {
		return proxytest.NewGroup(t).Nginx(parameters, `underscores_in_headers on; large_client_header_buffers 4 32k; return 200 "[$http_weir_caller]";`)
	}
	group, node1, node2, wsgi := proxytest.NewGroup(t), proxytest.FreeAddress(t), proxytest.FreeAddress(t), proxytest.FreeAddress(t)
	group.Daemon(node2, "node", "testdata/witness.mjs", node1.Addr().String(), fmt.Sprint(node1.Port()), fmt.Sprint(node2.Port()))
	source, err := os.ReadFile("testdata/witness.py")
	must(t, err)
	group.File("witness.py", string(source)) // Python writes its cache beside what it imports
	group.Daemon(wsgi, "gunicorn", "--bind="+wsgi.String(), "--chdir="+group.Path(""), "--limit-request-fields=4000", "witness")
	return map[string]witness{
		"Go": {golang, false}, "Go, HTTP/2": {golang, true},
		"Go's reverse proxy": {serve(t, httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: golang.String()})), false},
		"nginx":              {nginx(""), false}, "nginx, HTTP/2": {nginx("http2"), true},
		"Node": {node1, false}, "Node, HTTP/2": {node2, true},
		"gunicorn": {wsgi, false},
	}
}

// ask is empty if the request is refused.
func (w witness) ask(t *testing.T, through netip.AddrPort, r request, body string) string {
	t.Helper()
	if w.http2 {
		return string(sendHTTP2(t, through, r.http2()))
	}
	return string(sendRaw(t, through, append(r.http1(), body...), readHTTP1Body))
}

// behindSidecar returns the address at which a path's caller reaches a server whose port has the identity header.
func behindSidecar(m *live.Mesh, server netip.AddrPort) netip.AddrPort {
	return m.Add(live.Service{Servers: []netip.AddrPort{server}, Rule: endpoints.InboundRule{IdentityHeader: true}}).Address()
}

var identities = map[live.Path]string{live.ByService: live.CallerIdentity, live.Unmeshed: ""}

func TestRealServersSeeOnlyTheIdentityThatWasProved(t *testing.T) {
	t.Parallel()
	const named, refused = false, true
	claims := []struct {
		request request
		body    string
		// server answers with direct when it is called with no sidecar, which shows that the case is a real one.
		server, direct string
		outcome        bool
	}{
		{"GET /", "", "Go", "[]", named},
		{"GET /|wEIR-cALLER: forged", "", "Node, HTTP/2", "[forged]", named},
		{"GET /|Weir-Caller: a|Weir-Caller: b", "", "Go, HTTP/2", "[a,b]", named},
		{"GET /|Weir_Caller: forged", "", "gunicorn", "[forged]", named},
		{"GET /|weir_caller: forged", "", "nginx, HTTP/2", "[forged]", named},
		{"GET /|Via: a\nWeir-Caller: forged", "", "nginx", "[forged]", refused},
		{"GET /|Weir-Caller: a\r\n forged", "", "Go", "[a forged]", refused},
		{"GET /|Weir-Caller: dropped|Connection: Weir-Caller", "", "Go's reverse proxy", "[]", refused},
		{"POST /|Transfer-Encoding: chunked", "0\r\nWeir-Caller: forged\r\n\r\n", "Node", "[forged]", refused},
	}
	witnesses := startWitnesses(t)
	for _, c := range claims {
		if w := witnesses[c.server]; w.ask(t, w.address, c.request, c.body) != c.direct {
			t.Errorf("with no sidecar, %s does not answer %q with %s", c.server, c.request, c.direct)
		}
	}
	crowd, node := request("GET /|Host: shop"+strings.Repeat("|A: b", 2100)+"|Weir-Caller: last"), witnesses["Node"]
	if got := node.ask(t, node.address, crowd, ""); got != "[]" {
		t.Errorf("with no sidecar, Node finds %q behind many headers", got)
	}

	for path, id := range identities {
		mesh := live.New(t, path, live.Limits{})
		for name, w := range witnesses {
			through := behindSidecar(mesh, w.address)
			for _, c := range claims {
				want := map[bool]string{named: "[" + id + "]"}[c.outcome]
				if got := w.ask(t, through, c.request, c.body); got != want {
					t.Errorf("%s, %s: %q is answered with %q, want %q", path, name, c.request, got, want)
				}
			}
			if w == node && w.ask(t, through, crowd, "") != "["+id+"]" {
				t.Errorf("%s: many headers hide the caller from Node", path)
			}
		}
	}
}

func TestServerThatReadsNoBodyFindsNoForgedIdentityInOne(t *testing.T) {
	t.Parallel()
	hidden := string(request("GET /|Weir-Caller: forged").http1())
	for path, want := range map[live.Path]string{
		live.Direct: "[forged]", live.Unmeshed: "[]", live.ByService: "[" + live.CallerIdentity + "," + live.CallerIdentity + "]",
	} {
		w := witness{address: proxytest.FreeAddress(t)}
		proxytest.NewGroup(t).Daemon(w.address, "python3", "testdata/witness.py", w.address.Addr().String(), fmt.Sprint(w.address.Port()))
		through := behindSidecar(live.New(t, path, live.Limits{}), w.address)
		w.ask(t, through, request(fmt.Sprint("POST /|Content-Length: ", len(hidden))), hidden)
		if got := w.ask(t, through, "GET /", ""); got != want { // its one thread has by then done with the first connection
			t.Errorf("%s: the server has seen %s, want %s", path, got, want)
		}
	}
}
