package otlp

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"
)

const protobufType = "application/x-protobuf"

// httpClient follows no redirect, since the mesh vouches only for the address that it was given.
type httpClient struct {
	url       string
	transport *http.Transport
}

func newHTTPClient(config *Config, security *tls.Config) client {
	return httpClient{config.Collector.String(), &http.Transport{
		DialContext:            func(ctx context.Context, _, address string) (net.Conn, error) { return config.Dial(ctx, address) },
		TLSClientConfig:        security,
		TLSHandshakeTimeout:    exportTimeout,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReply,
	}}
}

func (c httpClient) close() { c.transport.CloseIdleConnections() }

func (c httpClient) export(ctx context.Context, start, spans []byte) ([]byte, *failure) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, io.MultiReader(bytes.NewReader(start), bytes.NewReader(spans)))
	if err != nil {
		return nil, &failure{cause: err.Error()}
	}
	request.ContentLength = int64(len(start) + len(spans))
	request.Header = http.Header{"Content-Type": {protobufType}, "User-Agent": {userAgent()}}
	reply, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, &failure{cause: err.Error(), retry: true}
	}
	defer reply.Body.Close()
	var body []byte
	if text, err := io.ReadAll(io.LimitReader(reply.Body, maxReply)); err == nil && reply.Header.Get("Content-Type") == protobufType {
		body = text // the status holds without it
	}
	if reply.StatusCode/100 == 2 {
		return body, nil
	}
	const statusMessage = 2 // of google.rpc.Status
	failed := &failure{cause: reply.Status}
	if detail := cmp.Or(string(bytesField(body, statusMessage)), reply.Header.Get("Proxy-Status")); detail != "" {
		failed.cause += ": " + detail
	}
	switch reply.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		failed.retry, failed.throttle = true, retryAfter(reply.Header.Get("Retry-After"))
	}
	return nil, failed
}

func retryAfter(value string) time.Duration {
	if when, err := http.ParseTime(value); err == nil {
		return time.Until(when)
	}
	seconds, _ := strconv.ParseUint(value, 10, 64)
	return inSeconds(seconds)
}
