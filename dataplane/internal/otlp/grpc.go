package otlp

import (
	"context"
	"crypto/tls"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
)

// ExportMethod is the path of an export over gRPC.
const ExportMethod = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"

type grpcClient struct{ conn *grpc.ClientConn }

func newGRPCClient(config *Config, security *tls.Config) (client, error) {
	transport := insecure.NewCredentials()
	if security != nil {
		transport = credentials.NewTLS(security)
	}
	conn, err := grpc.NewClient("passthrough:///"+config.Collector.Address,
		grpc.WithTransportCredentials(transport), grpc.WithContextDialer(config.Dial), grpc.WithUserAgent(userAgent()),
		// Fixed windows spare a PING for each call.
		grpc.WithStaticStreamWindowSize(maxReply), grpc.WithStaticConnWindowSize(maxReply),
		grpc.WithReadBufferSize(1<<10), grpc.WithMaxHeaderListSize(maxReply),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply), grpc.ForceCodecV2(rawCodec{})))
	if err != nil {
		return nil, err
	}
	return grpcClient{conn}, nil
}

func (c grpcClient) close() { _ = c.conn.Close() }

func (c grpcClient) export(ctx context.Context, start, spans []byte) ([]byte, *failure) {
	var reply []byte
	err := c.conn.Invoke(ctx, ExportMethod, mem.BufferSlice{mem.SliceBuffer(start), mem.SliceBuffer(spans)}, &reply)
	if err == nil {
		return reply, nil
	}
	s := status.Convert(err)
	failed := &failure{cause: s.Code().String() + ": " + s.Message()}
	switch s.Code() { // by the table under "Failures" in OTLP's specification
	case codes.Canceled, codes.DeadlineExceeded, codes.Aborted, codes.OutOfRange, codes.Unavailable, codes.DataLoss:
		failed.throttle, _ = retryInfo(s)
		failed.retry = true
	case codes.ResourceExhausted:
		failed.throttle, failed.retry = retryInfo(s)
	default:
	}
	return nil, failed
}

// retryInfo is the delay in a google.rpc.RetryInfo, rounded up to seconds.
func retryInfo(s *status.Status) (delay time.Duration, found bool) {
	const retryDelay, seconds, nanos = 1, 1, 2
	for _, detail := range s.Proto().GetDetails() {
		if strings.HasSuffix(detail.GetTypeUrl(), "/google.rpc.RetryInfo") {
			d := bytesField(detail.GetValue(), retryDelay)
			return inSeconds(numberField(d, seconds) + min(numberField(d, nanos), 1)), true
		}
	}
	return 0, false
}

func inSeconds(n uint64) time.Duration {
	return time.Duration(min(n, uint64(maxThrottle/time.Second))) * time.Second
}

// rawCodec passes messages that are encoded already.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(message any) (mem.BufferSlice, error) {
	if parts, ok := message.(mem.BufferSlice); ok {
		return parts, nil
	}
	return nil, fmt.Errorf("a %T is not encoded", message)
}

func (rawCodec) Unmarshal(data mem.BufferSlice, message any) error {
	if to, ok := message.(*[]byte); ok {
		*to = data.Materialize()
		return nil
	}
	return fmt.Errorf("a %T takes no bytes", message)
}
