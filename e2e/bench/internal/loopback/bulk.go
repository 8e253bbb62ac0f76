//go:build linux

package loopback

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	gibibyte = 1 << 30
	// bulkBytesPerSecond sizes a stream so that it lasts about as long as a trial.
	bulkBytesPerSecond = 2 * gibibyte
	// patternBytes is prime, so that no lost or repeated buffer goes unseen.
	patternBytes = 262_139
)

// bulkScenario measures the CPU that a tunnel takes to pass one long stream.
func bulkScenario() bench.Scenario {
	return bench.Scenario{
		Name:  "tunnel-bulk",
		Title: "a TCP tunnel, one download as fast as it goes",
		Brief: true,
		Run: subjects{without: "nginx"}.each(func(ctx context.Context, t *trial) error {
			listener, address, err := proc.Listen()
			if err != nil {
				return err
			}
			defer listener.Close()
			p := newPattern()
			go p.serve(listener)
			r, err := t.start(ctx, layout{running: []netip.AddrPort{address}, needs: needs{Tunnel: true, Bulk: true}})
			if err != nil {
				return err
			}
			size := int64(bulkBytesPerSecond * t.Duration.Seconds())
			if err := p.download(ctx, r.address, size/8); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
			var elapsed time.Duration
			cpu, err := proc.CPUDuring(func() error {
				defer func(start time.Time) { elapsed = time.Since(start) }(time.Now())
				return p.download(ctx, r.address, size)
			}, r.proxy)
			gibibytes := float64(size) / gibibyte
			t.Record("CPU per GiB, ms", bench.Millis(cpu[0])/gibibytes).Want(bench.OfBestPeer(1))
			t.Record("GiB a second", gibibytes/elapsed.Seconds())
			return err
		}),
	}
}

// pattern is the random bytes that a stream repeats.
type pattern []byte

func newPattern() pattern {
	p := make(pattern, patternBytes)
	_, _ = rand.NewChaCha8([32]byte{}).Read(p) // it never fails
	return p
}

// serve sends each caller as many bytes as it asks for. The caller sees any failure.
func (p pattern) serve(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer conn.Close()
			var left int64
			for err := binary.Read(conn, binary.BigEndian, &left); err == nil && left > 0; left -= int64(len(p)) {
				_, err = conn.Write(p[:min(left, int64(len(p)))])
			}
		}()
	}
}

func (p pattern) download(ctx context.Context, address netip.AddrPort, size int64) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := errors.Join(conn.SetDeadline(time.Now().Add(proc.Patience)), binary.Write(conn, binary.BigEndian, size)); err != nil {
		return err
	}
	return p.check(conn, size)
}

// check reads a stream to its end, and compares every byte.
func (p pattern) check(stream io.Reader, size int64) error {
	piece := make([]byte, len(p))
	for at := int64(0); ; {
		want := p[at%int64(len(p)):]
		n, err := stream.Read(piece[:len(want)])
		if !bytes.Equal(piece[:n], want[:n]) {
			return fmt.Errorf("the %d bytes at %d are not those that were sent", n, at)
		}
		at += int64(n)
		if errors.Is(err, io.EOF) && at == size {
			return nil
		} else if err != nil {
			return fmt.Errorf("after %d bytes of %d: %w", at, size, err)
		}
	}
}
