//go:build linux

package standalone

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/internal/testpki"
)

// tlsService starts a server that wants a client's certificate, and answers with
// the protocol, the name asked for, that certificate's URI and the client's port.
func (r *rig) tlsService(root testpki.Pair, settings string) string {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Proto, " ", r.TLS.ServerName, " ", r.TLS.PeerCertificates[0].URIs[0], " ", r.RemoteAddr)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{
		Certificates: []tls.Certificate{root.Issue("test:server", time.Hour).Certificate},
		ClientAuth:   tls.RequireAndVerifyClientCert, ClientCAs: root.Pool(), NextProtos: []string{"h2", "http/1.1"},
	}
	server.StartTLS()
	r.t.Cleanup(server.Close)
	return fmt.Sprintf("  - {name: web, listen: %q, protocol: http, endpoints: [%q], tls: {%s}, policy: {timeouts: {connect: 0s, tlsHandshake: 0s}}}\n",
		r.listen, server.Listener.Addr(), settings)
}

func (r *rig) put(name, text string) {
	r.t.Helper()
	_, err := r.group.WriteFile(name, text)
	must(r.t, err)
}

// get returns the body of a reply, which for Weir's own is the cause.
func (r *rig) get(http2 bool) string {
	r.t.Helper()
	transport := &http.Transport{Protocols: new(http.Protocols)}
	defer transport.CloseIdleConnections()
	transport.Protocols.SetHTTP1(!http2)
	transport.Protocols.SetUnencryptedHTTP2(http2)
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, "http://"+r.listen.String(), nil)
	must(r.t, err)
	reply, err := (&http.Client{Transport: transport, Timeout: proc.Patience}).Do(request)
	must(r.t, err)
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	must(r.t, err)
	return string(body)
}

func (r *rig) wantBody(http2 bool, part string) (body string) {
	r.t.Helper()
	body = r.get(http2)
	if !strings.Contains(body, part) {
		r.t.Errorf("got %q, want %q in it", body, part)
	}
	return body
}

const mutualTLS = "caFile: ca.pem, serverName: server.test, certFile: client.pem, keyFile: client.pem"

func TestEndpointsAreReachedOverTLSWithTheFilesOfTheDay(t *testing.T) {
	r, root := newRig(t), testpki.NewRoot()
	r.put("ca.pem", root.CertPEM())
	r.put("client.pem", root.Issue("test:first", time.Hour).PEM())
	web := r.tlsService(root, mutualTLS)
	r.start(web)
	r.wantBody(true, "HTTP/2.0 server.test test:first")
	first := r.wantBody(false, "HTTP/1.1 server.test test:first")

	r.write(web, "# an edit that changes nothing\n")
	r.awaitLog(1, reloaded)
	r.wantBody(false, first)

	r.put("client.pem", "half a file")
	r.awaitLog(1, notReloaded, "client.pem")
	r.wantBody(false, first)

	r.put("client.pem", root.Issue("test:second", time.Hour).PEM())
	r.awaitLog(2, reloaded)
	r.wantBody(true, "HTTP/2.0 server.test test:second")
	r.wantBody(false, "HTTP/1.1 server.test test:second")

	r.write(strings.Replace(web, "server.test", "other.test", 1))
	r.awaitLog(3, reloaded)
	r.wantBody(false, "another identity")
}

func TestEndpointOfAnotherAuthorityIsRefused(t *testing.T) {
	r, root := newRig(t), testpki.NewRoot()
	r.put("ca.pem", testpki.NewRoot().CertPEM())
	r.put("client.pem", root.Issue("test:client", time.Hour).PEM())
	r.start(r.tlsService(root, mutualTLS))
	r.wantBody(false, "not from a trusted authority")
	r.wantBody(true, "not from a trusted authority")
}
