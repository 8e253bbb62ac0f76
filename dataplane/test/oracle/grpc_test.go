package oracle

import (
	"context"
	"net"
	"net/netip"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/weirmesh/weir/dataplane/test/live"
)

const (
	grpcServerRole  = "grpc-server"
	grpcWatcherRole = "grpc-watcher"
	grpcOK          = "OK"
)

// grpcServer answers Check, and holds a Watch open after one message.
type grpcServer struct {
	health.UnimplementedHealthServer
	*grpc.Server

	checks     atomic.Int64
	watchEnded chan struct{}
}

func newGRPCServer(ln net.Listener, options ...grpc.ServerOption) *grpcServer {
	s := &grpcServer{Server: grpc.NewServer(options...), watchEnded: make(chan struct{}, 1)}
	health.RegisterHealthServer(s.Server, s)
	go s.Serve(ln) //nolint:errcheck // it ends when it is stopped
	return s
}

func serveGRPC(t *testing.T, ln net.Listener, options ...grpc.ServerOption) (*grpcServer, netip.AddrPort) {
	s := newGRPCServer(ln, options...)
	t.Cleanup(s.Stop)
	return s, addressOf(ln)
}

func (s *grpcServer) Check(context.Context, *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	s.checks.Add(1)
	return new(health.HealthCheckResponse), nil
}

func (s *grpcServer) Watch(_ *health.HealthCheckRequest, stream health.Health_WatchServer) error {
	err := stream.Send(new(health.HealthCheckResponse))
	<-stream.Context().Done()
	s.watchEnded <- struct{}{}
	return err
}

func playGRPCServer(string) error {
	ln, err := net.Listen("tcp", anyPort)
	if err != nil {
		return err
	}
	newGRPCServer(ln)
	return live.Tell(addressOf(ln))
}

// playGRPCWatcher tells once its stream is open.
func playGRPCWatcher(address string) error {
	channel, err := tryChannel(address)
	if err != nil {
		return err
	}
	if _, err := watch(context.Background(), channel); err != nil {
		return err
	}
	return live.Tell(true)
}

func tryChannel(target string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(target, append(options, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())...)
}

func newChannel(t *testing.T, target string, options ...grpc.DialOption) *grpc.ClientConn {
	channel, err := tryChannel(target, options...)
	must(t, err)
	t.Cleanup(func() { _ = channel.Close() })
	return channel
}

func check(ctx context.Context, channel *grpc.ClientConn, options ...grpc.CallOption) string {
	if _, err := health.NewHealthClient(channel).Check(ctx, new(health.HealthCheckRequest), options...); err != nil {
		return status.Convert(err).String()
	}
	return grpcOK
}

// watch opens a stream, and reads its one message.
func watch(ctx context.Context, channel *grpc.ClientConn) (health.Health_WatchClient, error) {
	stream, err := health.NewHealthClient(channel).Watch(ctx, new(health.HealthCheckRequest))
	if err == nil {
		_, err = stream.Recv()
	}
	return stream, err
}
