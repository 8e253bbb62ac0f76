//go:build linux

package loopback

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// byteGap is long enough for a proxy to read each byte by itself.
const byteGap = 80 * time.Microsecond

// trickleScenario times each eighth of a head that comes a byte at a time. A
// proxy that looks at the whole head again for each byte pays more for each
// eighth than the one before. Half of the head is its target, and half is fields.
func trickleScenario() bench.Scenario {
	const fields = 90
	target := "/" + strings.Repeat("t", 60_000)
	head := []byte("GET " + target + " HTTP/1.1\r\nHost: bench\r\n" + strings.Repeat("Pad: "+strings.Repeat("p", 660)+"\r\n", fields) + "\r\n")
	check := func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != target || len(r.Header["Pad"]) != fields {
			w.WriteHeader(http.StatusBadRequest)
		}
	}
	return bench.Scenario{
		Name:      "trickled-head",
		Title:     fmt.Sprintf("a head of %d KB, sent a byte at a time", len(head)/1000),
		MaxRounds: 1,
		Run: subjects{}.each(func(ctx context.Context, t *trial) error {
			r, err := t.start(ctx, layout{handler: http.HandlerFunc(check), needs: needs{LargeHeads: true}})
			if err != nil {
				return err
			}
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.address.String())
			if err != nil {
				return err
			}
			defer conn.Close()
			var costs []float64
			for eighth := range slices.Chunk(head, len(head)/8+1) {
				deadlineErr := conn.SetDeadline(time.Now().Add(patience))
				cpu, err := proc.CPUDuring(func() error { return trickle(conn, eighth) }, r.proxy)
				if err := errors.Join(ctx.Err(), deadlineErr, err); err != nil {
					return err
				}
				costs = append(costs, bench.Micros(cpu[0])/float64(len(eighth)))
			}
			reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				return err
			}
			defer reply.Body.Close()
			if reply.StatusCode != http.StatusOK {
				return fmt.Errorf("the reply is %s", reply.Status)
			}
			t.Record("CPU per byte in the first eighth, µs", costs[0])
			t.Record("dearest later eighth, over the first", slices.Max(costs[1:])/costs[0]).Want(bench.AtMost(1.5))
			return nil
		}),
	}
}

// trickle spins between bytes, because no sleep is that short.
func trickle(w io.Writer, data []byte) error {
	for i := range data {
		due := time.Now().Add(byteGap)
		if _, err := w.Write(data[i : i+1]); err != nil {
			return err
		}
		for time.Now().Before(due) {
			continue
		}
	}
	return nil
}
