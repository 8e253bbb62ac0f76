package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/weirmesh/weir/internal/mesh"
)

// The kubelet's limits. This file follows its pkg/probe and pkg/kubelet/lifecycle.
const (
	maxBody     = 10 << 10
	maxRequests = 10 // of one probe, with its redirects
)

var errNotServing = errors.New("the gRPC health check failed")

func unverified() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true} //nolint:gosec // the kubelet verifies no probe's certificate
}

// client is net/http's, as the kubelet's is, so that both treat redirects, the
// Host field and malformed replies alike.
func (t target) client() *http.Client {
	var protocols http.Protocols
	protocols.SetHTTP1(t.Kind != mesh.ProbeH2C)
	protocols.SetUnencryptedHTTP2(t.Kind == mesh.ProbeH2C)
	protocols.SetHTTP2(true)
	return &http.Client{
		Transport: &http.Transport{
			TLSClientConfig:        unverified(),
			Protocols:              &protocols,
			DisableKeepAlives:      true,
			DisableCompression:     true,
			MaxResponseHeaderBytes: 1 << 20,
		},
		CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
			switch {
			case next.URL.Hostname() != earlier[0].URL.Hostname():
				return http.ErrUseLastResponse
			case len(earlier) >= maxRequests:
				return errors.New("too many redirects")
			}
			return nil
		},
	}
}

// target is one run of a probe.
type target struct {
	*mesh.Probe
	address, agent string
}

// check returns the status to give the kubelet, or why there is none.
func (t target) check(ctx context.Context) (status int, err error) {
	switch {
	case t.Kind == mesh.ProbeTCP:
		return http.StatusOK, t.connect(ctx)
	case t.Kind == mesh.ProbeGRPC, t.Kind == mesh.ProbeGRPCTLS:
		return http.StatusOK, t.askHealth(ctx)
	case t.Hook:
		return http.StatusOK, t.callHook(ctx)
	}
	return t.get(ctx)
}

func (t target) connect(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address)
	if err == nil {
		_ = conn.Close()
	}
	return err
}

func (t target) askHealth(ctx context.Context) error {
	security := insecure.NewCredentials()
	if t.Kind == mesh.ProbeGRPCTLS {
		security = credentials.NewTLS(unverified())
	}
	conn, err := grpc.NewClient("passthrough:///"+t.address, grpc.WithTransportCredentials(security), grpc.WithUserAgent(t.agent), grpc.WithNoProxy())
	if err != nil {
		return err
	}
	defer conn.Close()
	// The kubelet too keeps dialling for as long as its timeout allows.
	reply, err := health.NewHealthClient(conn).Check(ctx, &health.HealthCheckRequest{Service: t.Service}, grpc.WaitForReady(true))
	if err == nil && reply.GetStatus() != health.HealthCheckResponse_SERVING {
		return fmt.Errorf("%w: %s", errNotServing, reply.GetStatus())
	}
	return err
}

func (t target) get(ctx context.Context) (status int, err error) {
	reply, err := t.client().Do(t.request(ctx))
	if err != nil {
		return 0, err
	}
	if err := discard(reply); err != nil {
		return 0, err
	}
	if reply.StatusCode < http.StatusOK {
		return 0, fmt.Errorf("the reply has the status %d", reply.StatusCode)
	}
	return reply.StatusCode, nil
}

// callHook tries an HTTPS hook again in plaintext, less its credentials, if
// that is what the server speaks.
func (t target) callHook(ctx context.Context) error {
	call := func(request *http.Request) error {
		reply, err := t.client().Do(request)
		if err == nil {
			_ = discard(reply)
		}
		return err
	}
	err := call(t.request(ctx))
	if errors.Is(err, http.ErrSchemeMismatch) {
		plain := t.request(ctx)
		plain.URL.Scheme = "http"
		plain.Header.Del("Authorization")
		return call(plain)
	}
	return err
}

func (t target) request(ctx context.Context) *http.Request {
	where, err := url.Parse(t.Path) // it may have a query
	if err != nil {
		where = &url.URL{Path: t.Path}
	}
	where.Scheme, where.Host = "http", t.address
	if t.Kind == mesh.ProbeHTTPS {
		where.Scheme = "https"
	}
	if rooted, err := url.Parse(where.String()); err == nil { // this gives a path its leading slash
		where = rooted
	}
	header := http.Header{}
	for _, h := range t.Headers {
		header.Add(h.Name, h.Value)
	}
	for name, usual := range map[string]string{"User-Agent": t.agent, "Accept": "*/*"} {
		if header[name] == nil {
			header.Set(name, usual)
		}
	}
	if header.Get("Accept") == "" {
		header.Del("Accept")
	}
	return (&http.Request{Method: http.MethodGet, URL: where, Header: header, Host: header.Get("Host")}).WithContext(ctx)
}

func discard(reply *http.Response) error {
	defer reply.Body.Close()
	_, err := io.Copy(io.Discard, io.LimitReader(reply.Body, maxBody))
	return err
}
