//go:build linux

package main

import (
	"net"

	"github.com/valyala/fasthttp"
)

type fastClient interface {
	Do(*fasthttp.Request, *fasthttp.Response) error
}

// serveFastHTTP passes the server's own request and reply to the client, so
// nothing is copied or allocated. It sets no deadline and normalises nothing.
func serveFastHTTP(listener net.Listener, config Config) error {
	client := newFastClient(config)
	server := &fasthttp.Server{
		WriteBufferSize:               config.ReplyBytes,
		DisableHeaderNamesNormalizing: true,
		NoDefaultServerHeader:         true,
		NoDefaultContentType:          true,
		Handler: func(ctx *fasthttp.RequestCtx) {
			ctx.Request.Header.ResetConnectionClose() // the server has noted it
			if err := client.Do(&ctx.Request, &ctx.Response); err != nil {
				ctx.Error(err.Error(), fasthttp.StatusBadGateway)
			}
		},
	}
	return server.Serve(listener)
}

func newFastClient(config Config) fastClient {
	if config.PipelinedConnections > 0 {
		return &fasthttp.PipelineClient{
			Addr:                          config.Endpoint.String(),
			MaxConns:                      config.PipelinedConnections,
			DisableHeaderNamesNormalizing: true,
			DisablePathNormalizing:        true,
			NoDefaultUserAgentHeader:      true,
		}
	}
	return &fasthttp.HostClient{
		Addr:                          config.Endpoint.String(),
		MaxConns:                      upstreamConnections,
		ReadBufferSize:                config.ReplyBytes,
		DisableHeaderNamesNormalizing: true,
		DisablePathNormalizing:        true,
		NoDefaultUserAgentHeader:      true,
	}
}
