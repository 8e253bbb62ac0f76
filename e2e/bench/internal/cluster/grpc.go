//go:build linux

package cluster

import (
	"context"
	"fmt"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const grpcConnections = 8

// prepareGRPC has grpc-go at both ends, with its defaults but for retries.
func prepareGRPC(ctx context.Context, p *pair) (pairTrial, error) {
	clients := make([]grpc_health_v1.HealthClient, grpcConnections)
	for i := range clients {
		conn, err := grpc.NewClient("passthrough:///service", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry(),
			grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return p.dial() }))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		clients[i] = grpc_health_v1.NewHealthClient(conn)
	}
	return func(ctx context.Context, length time.Duration, column *bench.Column) error {
		ctx, cancel := context.WithTimeout(ctx, length+proc.Patience)
		defer cancel()
		call := func(caller int) error {
			reply, err := clients[caller%grpcConnections].Check(ctx, &grpc_health_v1.HealthCheckRequest{})
			if err == nil && reply.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
				return fmt.Errorf("the reply is not the backend's: %v", reply)
			}
			return err
		}
		return p.recordCost(column, bench.OfBestPeer(0.6), func() (int, error) { return closedLoop(ctx, length, call) })
	}, nil
}
