package main

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// grpcServer takes the standard health check for its unary call, so that it
// needs no generated code of its own.
type grpcServer struct {
	health.UnimplementedHealthServer
	*grpc.Server

	app *server
}

func newGRPCServer(app *server) *grpcServer {
	s := &grpcServer{Server: grpc.NewServer(), app: app}
	health.RegisterHealthServer(s.Server, s)
	return s
}

func (s *grpcServer) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	usual := s.app.begin()
	defer s.app.finish()
	time.Sleep(usual.work)
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, grpc.SetHeader(ctx, metadata.Pairs(wire.PodHeader, s.app.pod))
}

func (s *grpcServer) Shutdown(context.Context) error {
	s.GracefulStop()
	return nil
}

// channel has no retry policy, and reports each connection that it makes.
type channel struct {
	*grpc.ClientConn

	dialled atomic.Bool // since the last call ended
}

func newChannel(address string) (c *channel, err error) {
	c = &channel{}
	c.ClientConn, err = grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			c.dialled.Store(true)
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}))
	return c, err
}

func (c *channel) call(ctx context.Context, deadline time.Time) (o outcome) {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	var head metadata.MD
	_, o.err = health.NewHealthClient(c).Check(ctx, &health.HealthCheckRequest{}, grpc.Header(&head))
	if pods := head.Get(wire.PodHeader); o.err == nil && len(pods) == 1 {
		o.status, o.pod = http.StatusOK, pods[0]
	}
	o.dialled = c.dialled.Swap(false)
	return o
}
