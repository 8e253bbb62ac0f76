//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"

	"github.com/valyala/fasthttp"

	"github.com/weirmesh/weir/e2e/internal/caller"
)

// serveEndpoints plays every endpoint, until the result is closed. A reply is
// the IP that its request came to.
func serveEndpoints(ctx context.Context) (io.Closer, error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp4", fmt.Sprint(":", endpointPort))
	if err != nil {
		return nil, err
	}
	server := &fasthttp.Server{Logger: log.New(io.Discard, "", 0), Handler: func(r *fasthttp.RequestCtx) { r.SetBody(r.LocalIP().To4()) }}
	go func() { _ = server.Serve(listener) }() // a failure shows in the replies
	return listener, nil
}

// endpointOf returns the number of the endpoint that answered.
func endpointOf(r caller.Result) (int, error) {
	ip, _ := netip.AddrFromSlice([]byte(r.Body))
	if !r.OK() || !ip.Is4() {
		return 0, errors.Join(fmt.Errorf("the reply is no endpoint's: %d %.300q", r.Status, r.Body), r.Err)
	}
	return endpointNumber(ip), nil
}
