//go:build linux

package http2

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	pb "google.golang.org/grpc/interop/grpc_testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
)

const (
	// sidecarBuffers is what a sidecar has by default.
	sidecarBuffers = 64 << 20

	slowBodySize = 1_600_000
	slowRate     = 320_000 // bytes a second
	slowWindow   = 256 << 10
)

func startWeirWithin(t *testing.T, bufferBytes, workers int, endpoint netip.AddrPort) weir {
	t.Helper()
	return weir{proxytest.StartWeir(t, func(listen netip.AddrPort) string {
		return fmt.Sprintf("workers: %d\nlimits: {maxBufferBytes: %d}\nservices: [{name: peer, listen: %q, protocol: http2, endpoints: [%q], "+
			"policy: {timeouts: {connect: %s}, pool: {pendingTimeout: 0s, maxPending: 10000}}}]\n", workers, bufferBytes, listen, endpoint, proc.Patience)
	})}
}

// readSlowly expects the start of payload.
func readSlowly(ctx context.Context, body io.Reader) error {
	piece, began := make([]byte, slowRate/10), time.Now()
	for read := 0; read < slowBodySize; read += len(piece) {
		if _, err := io.ReadFull(body, piece); err != nil || !bytes.Equal(piece, payload[read:][:len(piece)]) {
			return errors.Join(fmt.Errorf("the body is cut or wrong after %d bytes", read), err)
		}
		if err := proc.Pause(ctx, time.Until(began.Add(time.Duration(read)*time.Second/slowRate))); err != nil {
			return err
		}
	}
	if n, err := io.Copy(io.Discard, body); n > 0 || err != nil {
		return errors.Join(errors.New("the body does not end cleanly"), err)
	}
	return nil
}

func slowReaders() *http.HTTP2Config {
	return &http.HTTP2Config{MaxConcurrentStreams: 1000, MaxReceiveBufferPerStream: slowWindow, MaxReceiveBufferPerConnection: 4<<20 - 1}
}

// serveSlowly answers a GET with a body, and reads a POST's slowly.
func serveSlowly(t *testing.T) netip.AddrPort {
	t.Helper()
	return serveH2C(t, slowReaders(), func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			_, _ = w.Write(payload[:slowBodySize]) // the caller checks it
		} else if err := readSlowly(r.Context(), r.Body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
		}
	})
}

// transfer expects a 200. A POST sends so many bytes, and a GET reads its reply slowly.
func transfer(ctx context.Context, conn *http.ClientConn, method string, upload int) error {
	var body io.Reader
	if method == http.MethodPost {
		body = bytes.NewReader(payload[:upload])
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://peer/", body)
	if err != nil {
		return err
	}
	reply, err := conn.RoundTrip(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return errors.New(reply.Status)
	} else if method == http.MethodPost {
		return nil
	}
	return readSlowly(ctx, reply.Body)
}

type slowLoad struct {
	method                          string
	transfers, connections, workers int
}

func (l slowLoad) run(t *testing.T, to netip.AddrPort) {
	ctx, results := patient(t), make(chan error, l.transfers)
	config := slowReaders()
	config.MaxReceiveBufferPerConnection = 0 // Go's client then has a gigabyte
	transport := &http.Transport{Protocols: onlyH2C(), HTTP2: config}
	for range l.connections {
		conn, err := transport.NewClientConn(ctx, "http", to.String())
		must(t, err)
		defer conn.Close()
		for range l.transfers / l.connections {
			go func() { results <- transfer(ctx, conn, l.method, slowBodySize) }()
		}
	}
	var failures []error
	for range l.transfers {
		if err := <-results; err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		t.Errorf("%d of %d failed, the first with: %v", len(failures), l.transfers, failures[0])
	}
}

// Its cases run one at a time, since each takes all the CPU that there is.
func TestSlowTransfersArriveWholeWithinASidecarsBuffers(t *testing.T) {
	for _, l := range []slowLoad{
		{http.MethodGet, 250, 10, 1},
		{http.MethodGet, 500, 500, 1},
		{http.MethodGet, 120, 1, 4},
		{http.MethodPost, 250, 250, 1},
	} {
		name := fmt.Sprintf("%d %ss on %d connections with %d workers", l.transfers, l.method, l.connections, l.workers)
		t.Run(name+" direct", func(t *testing.T) {
			l.run(t, serveSlowly(t))
		})
		t.Run(name+" proxied", func(t *testing.T) {
			w := startWeirWithin(t, sidecarBuffers, l.workers, serveSlowly(t))
			l.run(t, w.Address)
			w.wantRelayed()
		})
	}
}

// No request is answered until all have arrived.
func TestThousandsOfCallersWithARequestEachFitASidecarsBuffers(t *testing.T) {
	const callers = 3000
	ctx, all := patient(t), make(chan struct{})
	var arrived atomic.Int32
	address := serveH2C(t, nil, func(_ http.ResponseWriter, r *http.Request) {
		count := arrived.Add(1)
		if count == callers {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
		}
	})
	w := startWeirWithin(t, sidecarBuffers, 1, address)

	transport := &http.Transport{Protocols: onlyH2C()}
	load, ctx := errgroup.WithContext(ctx)
	for range callers {
		load.Go(func() error {
			conn, err := transport.NewClientConn(ctx, "http", w.Address.String())
			if err != nil {
				return err
			}
			defer conn.Close()
			return transfer(ctx, conn, http.MethodPost, 300)
		})
	}
	must(t, load.Wait())
	w.wantRelayed()
}

func TestTenThousandGRPCStreamsFitASidecarsBuffers(t *testing.T) {
	const streams = 10000
	w := startWeirWithin(t, sidecarBuffers, 1, serveGRPC(t).address)
	client, ctx := w.channel(), patient(t)
	all := make([]pb.TestService_FullDuplexCallClient, streams)
	for _, step := range []func(i int) error{
		func(i int) (err error) { all[i], err = client.FullDuplexCall(ctx); return err },
		func(i int) error { return echo(all[i], largeTrailer[:2000]) },
		func(i int) error { return echo(all[i], "goodbye") },
	} {
		var load errgroup.Group
		for i := range all {
			load.Go(func() error { return step(i) })
		}
		must(t, load.Wait())
	}
	must(t, echo(all[0], string(payload)))
	finish(t, all[0])
	w.wantRelayed()
}
