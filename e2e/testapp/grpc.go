package main

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// grpcServer takes the standard health check for its unary call, so that it
// needs no generated code of its own. Any other service's methods are that call too.
type grpcServer struct {
	health.UnimplementedHealthServer
	*grpc.Server

	app *server
}

func newGRPCServer(app *server) *grpcServer {
	s := &grpcServer{app: app}
	s.Server = grpc.NewServer(grpc.UnknownServiceHandler(s.anyMethod))
	health.RegisterHealthServer(s.Server, s)
	return s
}

func (s *grpcServer) Check(ctx context.Context, _ *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	usual := s.app.begin()
	defer s.app.finish()
	time.Sleep(usual.work)
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, grpc.SetHeader(ctx, metadata.Pairs(wire.PodHeader, s.app.pod))
}

func (s *grpcServer) anyMethod(_ any, stream grpc.ServerStream) error {
	var request health.HealthCheckRequest
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	reply, err := s.Check(stream.Context(), &request)
	if err != nil {
		return err
	}
	return stream.SendMsg(reply)
}

func (s *grpcServer) Shutdown(context.Context) error {
	s.GracefulStop()
	return nil
}

// channel has no retry policy, and reports each connection that it makes.
type channel struct {
	*grpc.ClientConn

	method  string
	fields  metadata.MD
	dialled atomic.Bool // since the last call ended
}

// newChannel takes the address, the method and the metadata of its calls from a request.
func newChannel(like *http.Request) (c *channel, err error) {
	c = &channel{method: cmp.Or(like.URL.Path, health.Health_Check_FullMethodName), fields: metadata.MD{}}
	for name, values := range like.Header {
		c.fields.Set(name, values...)
	}
	c.ClientConn, err = grpc.NewClient("passthrough:///"+like.URL.Host, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			c.dialled.Store(true)
			return new(net.Dialer).DialContext(ctx, "tcp", address)
		}))
	return c, err
}

func (c *channel) call(ctx context.Context, deadline time.Time) (o outcome) {
	ctx, cancel := context.WithDeadline(metadata.NewOutgoingContext(ctx, c.fields), deadline)
	defer cancel()
	var head metadata.MD
	o.err = c.Invoke(ctx, c.method, &health.HealthCheckRequest{}, &health.HealthCheckResponse{}, grpc.Header(&head))
	if pods := head.Get(wire.PodHeader); o.err == nil && len(pods) == 1 {
		o.status, o.pod, o.mark = http.StatusOK, pods[0], strings.Join(head.Get(wire.MarkHeader), ",")
	}
	o.dialled = c.dialled.Swap(false)
	return o
}
