package oracle

import (
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/resolver"
	"google.golang.org/grpc/resolver/manual"
	"google.golang.org/grpc/status"

	"github.com/weirmesh/weir/dataplane/test/live"
	"github.com/weirmesh/weir/internal/testport"
)

func TestClientThatBalancesOverPodsLeavesOneThatStops(t *testing.T) {
	const calls = 200
	overEach(t, pinned, map[string]string{"round_robin": "round_robin", "pick_first": "pick_first"}, func(t *testing.T, path live.Path, balancer string) {
		leaving, first := serveGRPC(t, listen(t))
		_, second := serveGRPC(t, listen(t))
		target, ctx := live.Start(t, path, "", first, second), within(t, patience)
		pods := manual.NewBuilderWithScheme("pods")
		pods.InitialState(resolver.State{Addresses: []resolver.Address{{Addr: target.AddressOf(0).String()}}})
		channel := newChannel(t, "pods:///", grpc.WithResolvers(pods), grpc.WithDefaultServiceConfig(`{"loadBalancingConfig": [{"`+balancer+`": {}}]}`))
		// The client learns of the second pod only now, or pick_first might have settled on that.
		if got := check(ctx, channel); got != grpcOK || leaving.checks.Load() != 1 {
			t.Fatalf("the first call gave %s", got)
		}
		pods.UpdateState(resolver.State{Addresses: []resolver.Address{{Addr: target.AddressOf(0).String()}, {Addr: target.AddressOf(1).String()}}})

		leaving.GracefulStop()
		after := new(load)
		for range calls {
			after.start(func() string { return check(ctx, channel) })
			after.calls.Wait()
		}
		after.expect(t, outcomes{grpcOK: calls})
	})
}

func TestCallerThatChoseAPodGetsItsCloseAndThenNoReply(t *testing.T) {
	overEach(t, pinned, map[string]time.Duration{"just used": 0, "long idle": 3 * time.Second}, func(t *testing.T, path live.Path, idle time.Duration) {
		server := newHTTPServer(answer)
		target := live.Start(t, path, "", runHTTP(t, server, listenReserved(t, reserve(t))))
		kept := dial(t, target.Address())
		if got := kept.call(getRequest); got != served {
			t.Fatal(got)
		}
		time.Sleep(idle)
		must(t, server.Shutdown(within(t, patience)))
		if _, err := kept.input.ReadByte(); !errors.Is(err, io.EOF) {
			t.Errorf("the kept connection gave %v, want the server's close", err)
		}

		// Only the redirect rules could refuse the dial itself. A reply would pass for the server's.
		if fresh, err := tryDial(t, target.Address(), promptly); err == nil {
			_ = fresh.send(getRequest) // the reset may have come already
			if got, err := io.ReadAll(fresh); len(got) > 0 || isTimeout(err) {
				t.Errorf("a new connection gave %q and %v, want its end", got, err)
			}
		}
	})
}

func TestCallThatWaitsForReadyOutwaitsItsServersStart(t *testing.T) {
	outwait := func(t *testing.T, path live.Path, listed bool) {
		address := reserve(t)
		target := live.Start(t, path, "", address)
		if !listed {
			target.SetReady()
		}
		channel, ctx := newChannel(t, target.Address().String()), within(t, patience)
		call := atOnce(1, func(int) string { return check(ctx, channel, grpc.WaitForReady(true)) })
		for range 20 {
			time.Sleep(100 * time.Millisecond)
			if channel.GetState() == connectivity.Ready {
				t.Error("the channel is ready with no server")
				break
			}
		}
		serveGRPC(t, listenReserved(t, address))
		target.SetReady(address)
		call.expect(t, outcomes{grpcOK: 1})
	}
	t.Parallel()
	t.Run("its port is closed", func(t *testing.T) {
		over(t, live.Paths, func(t *testing.T, path live.Path) { outwait(t, path, true) })
	})
	t.Run("it is no endpoint yet", func(t *testing.T) {
		over(t, balanced, func(t *testing.T, path live.Path) { outwait(t, path, false) })
	})
}

// keepaliveTimeout lets a peer that is well answer on a busy machine.
const keepaliveTimeout = 5 * time.Second

func TestServersKeepaliveFindsAFrozenClient(t *testing.T) {
	over(t, live.Paths, func(t *testing.T, path live.Path) {
		server, address := serveGRPC(t, listen(t), grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Second, Timeout: keepaliveTimeout}))
		watcher := live.Spawn(t, grpcWatcherRole, live.Start(t, path, "", address).Address().String())
		watcher.Hear(new(bool))
		select {
		case <-server.watchEnded:
			t.Fatal("the handler ended while its client was well")
		case <-time.After(keepaliveTimeout + 2*time.Second):
		}
		watcher.Stop()
		receive(t, promptly, "the handler ends", server.watchEnded)
	})
}

func TestGRPCClientsKeepaliveFindsAFrozenServer(t *testing.T) {
	const interval = 10 * time.Second // the least that grpc-go allows
	over(t, live.Paths, func(t *testing.T, path live.Path) {
		server, address := spawnServer(t, grpcServerRole)
		target := live.Start(t, path, "", address)
		channel := newChannel(t, target.Address().String(), grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: interval, Timeout: keepaliveTimeout}))
		stream, err := watch(within(t, interval+promptly), channel)
		must(t, err)
		server.Stop()
		if _, err := stream.Recv(); status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), "keepalive") {
			t.Errorf("the stream ended with %v, want the keepalive's failure", err)
		}
	})
}

func TestHTTP2ClientsKeepaliveFindsAFrozenServer(t *testing.T) {
	over(t, live.Paths, func(t *testing.T, path live.Path) {
		server, address := spawnServer(t, httpServerRole)
		target, c := live.Start(t, path, "", address), newClient(t, http2)
		c.HTTP2 = &http.HTTP2Config{SendPingTimeout: time.Second, PingTimeout: keepaliveTimeout}
		stream, err := open(t, c, newRequest(within(t, patience), http.MethodPost, target.Address(), "/", nil))
		must(t, err)
		time.Sleep(keepaliveTimeout + 2*time.Second)
		expectEcho(t, stream, "a silent server that is well passes")

		server.Stop()
		ended := make(chan error, 1)
		go func() {
			_, err := stream.Read(make([]byte, 1))
			ended <- err
		}()
		if err := receive(t, promptly, "the stream ends", ended); err == nil || !strings.Contains(err.Error(), "connection lost") {
			t.Errorf("the stream ended with %v, want the keepalive's failure", err)
		}
	})
}

func TestUploadThatIsNotReadStopsNoOtherStream(t *testing.T) {
	const streamWindow = 1 << 20
	type neighbours struct {
		shareConnection  bool
		connectionWindow int
	}
	overEach(t, frontEnds, map[string]neighbours{
		"of other callers":   {false, streamWindow}, // as net/http has it, so the upload takes its whole connection's
		"of the same caller": {true, 2 * streamWindow},
	}, func(t *testing.T, path live.Path, n neighbours) {
		server := newHTTPServer(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/echo" {
				echo(w, r)
			} else if http.NewResponseController(w).Flush() == nil {
				<-r.Context().Done()
			}
		})
		server.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow, MaxReceiveBufferPerConnection: n.connectionWindow}
		target, uploader := live.Start(t, path, "", runHTTP(t, server, listen(t))), newClient(t, http2)
		post := func(c client, path string) duplex {
			stream, err := open(t, c, newRequest(within(t, patience), http.MethodPost, target.Address(), path, nil))
			must(t, err)
			return stream
		}
		other := uploader
		if !n.shareConnection {
			other = newClient(t, http2)
		}
		earlier := post(other, "/echo")
		var written atomic.Int64
		go flood(post(uploader, "/unread"), &written, math.MaxInt64)
		awaitStall(t, &written, streamWindow/2)

		text := strings.Repeat("x", streamWindow+1)
		expectEcho(t, earlier, text)
		expectEcho(t, post(other, "/echo"), text)
	})
}

// reserve gives an address that refuses dials while no server listens there.
func reserve(t *testing.T) netip.AddrPort {
	address, err := testport.Reserve()
	must(t, err)
	return address
}

func listenReserved(t *testing.T, address netip.AddrPort) net.Listener {
	ln, err := net.Listen("tcp", address.String())
	must(t, err)
	return ln
}

func isTimeout(err error) bool { return errors.Is(err, os.ErrDeadlineExceeded) }
