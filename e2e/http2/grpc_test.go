//go:build linux

package http2

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/common/model"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	pb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

var largeTrailer = strings.Repeat("~", 32<<10) // which Huffman coding does not shrink

// grpcServer tells each caller which connection its call came on.
type grpcServer struct {
	pb.UnimplementedTestServiceServer

	address netip.AddrPort
	calls   atomic.Int64
	ended   chan error // how each stream ended
}

func (s *grpcServer) UnaryCall(ctx context.Context, r *pb.SimpleRequest) (*pb.SimpleResponse, error) {
	s.calls.Add(1)
	if fail := r.GetResponseStatus(); fail != nil {
		if r.GetFillServerId() {
			_ = grpc.SendHeader(ctx, metadata.Pairs("early", "yes")) // the caller checks both
		}
		_ = grpc.SetTrailer(ctx, metadata.Pairs("detail", largeTrailer))
		return nil, status.Error(codes.Code(fail.GetCode()), fail.GetMessage())
	}
	return &pb.SimpleResponse{Hostname: connectionOf(ctx), Payload: r.GetPayload()}, nil
}

// FullDuplexCall echoes messages until the caller ends the call or asks for a status.
func (s *grpcServer) FullDuplexCall(stream pb.TestService_FullDuplexCallServer) error {
	_ = stream.SetHeader(metadata.Pairs("connection", connectionOf(stream.Context()))) // fails only once they are sent
	for {
		r, err := stream.Recv()
		if fail := r.GetResponseStatus(); fail != nil {
			return status.Error(codes.Code(fail.GetCode()), fail.GetMessage())
		}
		if err == nil {
			err = stream.Send(&pb.StreamingOutputCallResponse{Payload: r.GetPayload()})
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			s.ended <- err
			return err
		}
	}
}

func connectionOf(ctx context.Context) string {
	p, _ := peer.FromContext(ctx)
	return p.Addr.String()
}

func serveGRPC(t *testing.T, options ...grpc.ServerOption) *grpcServer {
	t.Helper()
	listener, address, err := proc.Listen()
	must(t, err)
	server, s := grpc.NewServer(options...), &grpcServer{address: address, ended: make(chan error, 10000)}
	pb.RegisterTestServiceServer(server, s)
	go func() { _ = server.Serve(listener) }() // ends with Stop
	t.Cleanup(server.Stop)
	return s
}

func (w weir) channel() pb.TestServiceClient {
	w.T.Helper()
	conn, err := grpc.NewClient("passthrough:///"+w.Address.String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	must(w.T, err)
	w.T.Cleanup(func() { conn.Close() })
	return pb.NewTestServiceClient(conn)
}

type duplex = pb.TestService_FullDuplexCallClient

func echo(stream duplex, text string) error {
	if err := stream.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte(text)}}); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	reply, err := stream.Recv()
	if got := string(reply.GetPayload().GetBody()); err == nil && got != text {
		return fmt.Errorf("sent %.50q and got %.50q", text, got)
	}
	return err
}

// open begins a stream, and returns once it has reached a server.
func open(ctx context.Context, t *testing.T, client pb.TestServiceClient) duplex {
	t.Helper()
	stream, err := client.FullDuplexCall(ctx)
	must(t, err)
	must(t, echo(stream, "hello"))
	return stream
}

func finish(t *testing.T, stream duplex) {
	t.Helper()
	must(t, echo(stream, "goodbye"))
	must(t, stream.CloseSend())
	if _, err := stream.Recv(); !errors.Is(err, io.EOF) {
		t.Fatalf("the stream ended with %v", err)
	}
}

func TestOneChannelIsSpreadOverEveryServer(t *testing.T) {
	t.Parallel()
	a, b, c := serveGRPC(t), serveGRPC(t), serveGRPC(t)
	w := startWeir(t, "balancer: {algorithm: RoundRobin}", a.address, b.address, c.address)
	client, ctx := w.channel(), patient(t)
	for range 30 {
		_, err := client.UnaryCall(ctx, &pb.SimpleRequest{})
		must(t, err)
	}
	if got := [...]int64{a.calls.Load(), b.calls.Load(), c.calls.Load()}; got != [...]int64{10, 10, 10} {
		t.Errorf("the servers got %v calls", got)
	}
	w.wantRelayed()
}

func TestServerThatRenewsItsConnectionsFailsNoCall(t *testing.T) {
	t.Parallel()
	const callers, renewals = 8, 10
	server := serveGRPC(t, grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionAge: 200 * time.Millisecond}))
	w := startWeir(t, "", server.address)
	client, ctx := w.channel(), patient(t)
	long := open(ctx, t, client)

	var load errgroup.Group
	var sent atomic.Int64
	for caller := range callers {
		load.Go(func() error {
			request := &pb.SimpleRequest{Payload: &pb.Payload{Body: make([]byte, caller*5000)}}
			for seen := make(map[string]bool); len(seen) <= renewals; sent.Add(1) {
				reply, err := client.UnaryCall(ctx, request)
				if err != nil {
					return err
				}
				seen[reply.GetHostname()] = true
			}
			return nil
		})
	}
	must(t, load.Wait())
	finish(t, long)
	if server.calls.Load() != sent.Load() {
		t.Errorf("%d calls were sent, and %d ran", sent.Load(), server.calls.Load())
	}
	w.wantRelayed()
}

func TestErrorWithLargeTrailersPassesWhole(t *testing.T) {
	t.Parallel()
	w := startWeir(t, "", serveGRPC(t).address)
	client := w.channel()
	for _, headFirst := range []bool{true, false} {
		var head, trailers metadata.MD
		request := &pb.SimpleRequest{FillServerId: headFirst, ResponseStatus: &pb.EchoStatus{Code: int32(codes.NotFound), Message: "no such thing"}}
		_, err := client.UnaryCall(patient(t), request, grpc.Header(&head), grpc.Trailer(&trailers))
		// A trailers-only reply that had been split in two would have a head.
		if got := status.Convert(err); got.Code() != codes.NotFound || got.Message() != "no such thing" ||
			strings.Join(trailers["detail"], ",") != largeTrailer || (len(head) > 0) != headFirst {
			t.Errorf("got %v, with the head %v and the trailers %.100s", err, head, fmt.Sprint(trailers))
		}
	}
	if n := w.Count("weir_grpc_calls_total", model.LabelSet{"grpc_status": "NOT_FOUND"}); n != 2 {
		t.Errorf("%d calls were counted as NOT_FOUND", n)
	}
	w.wantRelayed()
}

func TestEndlessStreamsPastTheServersLimitGetAnotherConnection(t *testing.T) {
	t.Parallel()
	w := startWeir(t, "", serveGRPC(t, grpc.MaxConcurrentStreams(100)).address)
	ctx, connections := patient(t), make(map[string]int)
	streams, channel := make([]duplex, 150), w.channel()
	for i := range streams {
		streams[i] = open(ctx, t, channel)
		head, err := streams[i].Header()
		must(t, err)
		connections[head["connection"][0]]++
	}
	for _, stream := range streams {
		finish(t, stream)
	}
	if len(connections) != 2 {
		t.Errorf("the streams by connection are %v, want two connections", connections)
	}
	w.wantRelayed()
}

func TestCancellationReachesTheServerAndSparesOtherStreams(t *testing.T) {
	t.Parallel()
	server := serveGRPC(t)
	w := startWeir(t, "", server.address)
	client, ctx := w.channel(), patient(t)
	other := open(ctx, t, client)

	// They are more than the proxy takes for a flood, if they come at once.
	const streams = 3000
	cancelled, cancel := context.WithCancel(ctx)
	for range streams {
		open(cancelled, t, client)
	}
	cancel()
	for range streams {
		select {
		case err := <-server.ended:
			if status.Code(err) != codes.Canceled {
				t.Fatalf("the server saw %v", err)
			}
		case <-ctx.Done():
			t.Fatal("the server never heard of a cancellation")
		}
	}
	finish(t, other)
	w.wantRelayed()
}

func TestStreamThatIsNotReadHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	w := startWeir(t, "", serveGRPC(t).address)
	client, ctx := w.channel(), patient(t)
	const messages = 64
	large := strings.Repeat("x", 1<<20)
	unread, other := open(ctx, t, client), open(ctx, t, client)
	var writer errgroup.Group
	writer.Go(func() (err error) {
		for i := 0; i < messages && err == nil; i++ {
			err = unread.Send(&pb.StreamingOutputCallRequest{Payload: &pb.Payload{Body: []byte(large)}})
		}
		return err
	})
	for range messages {
		must(t, echo(other, large))
	}
	if held := w.Count("weir_buffer_bytes", nil); held == 0 || held > 2<<20 {
		t.Errorf("the proxy holds %d bytes", held)
	}
	for range messages {
		reply, err := unread.Recv()
		must(t, err)
		if string(reply.GetPayload().GetBody()) != large {
			t.Fatal("a message has changed")
		}
	}
	must(t, writer.Wait())
	finish(t, unread)
	w.wantRelayed()
}

func TestStoppingProxyFinishesItsStreamsAndThenExits(t *testing.T) {
	t.Parallel()
	w := startWeir(t, "", serveGRPC(t).address)
	client, ctx := w.channel(), patient(t)
	stream := open(ctx, t, client)
	must(t, w.Signal(syscall.SIGTERM))
	must(t, proc.Await(ctx, "the channel to be sent away", func() (bool, error) {
		_, err := client.UnaryCall(ctx, &pb.SimpleRequest{})
		return status.Code(err) == codes.Unavailable, nil
	}))
	finish(t, stream)
	if code, err := w.Wait(ctx); code != 0 || err != nil {
		t.Errorf("the proxy ended with %d, %v", code, err)
	}
}
