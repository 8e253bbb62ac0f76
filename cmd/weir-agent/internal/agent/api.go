package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	dialTimeout = 5 * time.Second
	// A connection that has been silent for pingAfter is tested, so a lost API server is left in twice that.
	pingAfter    = 10 * time.Second
	maxErrorText = 1 << 10
)

// API is how to reach the API server. The Kubernetes libraries would double the agent's memory.
type API struct {
	// Address is a host and a port.
	Address string
	// Folder has the files ca.crt and token.
	Folder string
}

// InCluster returns what the kubelet gives a pod.
func InCluster() (API, error) {
	host, port := os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT")
	if host == "" || port == "" {
		return API{}, errors.New("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set: the agent must run in a pod")
	}
	return API{Address: net.JoinHostPort(host, port), Folder: "/var/run/secrets/kubernetes.io/serviceaccount"}, nil
}

// getPods returns the body of a list or a watch. Each has its own connection and reads
// the credentials afresh, since the kubelet replaces them.
func (api API) getPods(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	token, tokenErr := os.ReadFile(filepath.Join(api.Folder, "token"))
	authority, authorityErr := os.ReadFile(filepath.Join(api.Folder, "ca.crt"))
	if err := errors.Join(tokenErr, authorityErr); err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority) // with none, the handshake says so
	target := url.URL{Scheme: "https", Host: api.Address, Path: "/api/v1/pods", RawQuery: query.Encode()}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+strings.TrimSpace(string(token)))
	request.Header.Set("User-Agent", "weir-agent")
	reply, err := (&http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12},
		TLSHandshakeTimeout: dialTimeout,
		DisableKeepAlives:   true,
		DisableCompression:  true,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: pingAfter, PingTimeout: pingAfter, MaxReceiveBufferPerStream: 256 << 10},
	}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(reply.Body, maxErrorText)) // a part will do
		return nil, fmt.Errorf("the API server answered %d: %s", reply.StatusCode, text)
	}
	return reply.Body, nil
}
