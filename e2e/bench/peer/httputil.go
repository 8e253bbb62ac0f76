//go:build linux

package main

import (
	"net"
	"net/http"
	"net/http/httputil"
	"sync"
)

// serveHTTPUtil keeps every upstream connection alive, pools the copy buffers
// and adds no fields.
func serveHTTPUtil(listener net.Listener, config Config) error {
	endpoint := config.Endpoint.String()
	return http.Serve(listener, &httputil.ReverseProxy{
		Rewrite:    func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", endpoint },
		Transport:  &http.Transport{MaxIdleConnsPerHost: upstreamConnections, DisableCompression: true},
		BufferPool: &bufferPool{sync.Pool{New: func() any { return new(copyBuffer) }}},
	})
}

type copyBuffer [32 << 10]byte

type bufferPool struct{ pool sync.Pool }

func (p *bufferPool) Get() []byte  { return p.pool.Get().(*copyBuffer)[:] }
func (p *bufferPool) Put(b []byte) { p.pool.Put((*copyBuffer)(b)) }
