//go:build linux

package main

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
)

// byteGap is long enough for a proxy to read each byte by itself.
const byteGap = 80 * time.Microsecond

// trickleScenario times each eighth of a head that comes a byte at a time. A
// proxy that looks at the whole head again for each byte pays more for each
// eighth than the one before. Half of the head is its target, and half is fields.
func trickleScenario() scenario {
	const fields = 90
	target := "/" + strings.Repeat("t", 60_000)
	head := []byte("GET " + target + " HTTP/1.1\r\nHost: bench\r\n" + strings.Repeat("Pad: "+strings.Repeat("p", 660)+"\r\n", fields) + "\r\n")
	check := func(w http.ResponseWriter, r *http.Request) {
		if r.RequestURI != target || len(r.Header["Pad"]) != fields {
			w.WriteHeader(http.StatusBadRequest)
		}
	}
	return scenario{
		name:      "trickled-head",
		title:     fmt.Sprintf("a head of %d KB, sent a byte at a time", len(head)/1000),
		maxRounds: 1,
		measures: []measure{
			{name: "CPU per byte in the first eighth, µs"},
			{name: "dearest later eighth, over the first", target: atMost(1.5)},
		},
		trial: func(ctx context.Context, t *trial) ([]float64, error) {
			r, err := t.start(ctx, layout{handler: http.HandlerFunc(check), needs: needs{LargeHeads: true}})
			if err != nil {
				return nil, err
			}
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.address.String())
			if err != nil {
				return nil, err
			}
			defer conn.Close()
			var costs []float64
			for eighth := range slices.Chunk(head, len(head)/8+1) {
				deadlineErr := conn.SetDeadline(time.Now().Add(patience))
				before, beforeErr := r.proxy.CPUTime()
				sendErr := trickle(conn, eighth)
				after, afterErr := r.proxy.CPUTime()
				if err := errors.Join(ctx.Err(), deadlineErr, beforeErr, sendErr, afterErr); err != nil {
					return nil, err
				}
				costs = append(costs, float64((after-before).Microseconds())/float64(len(eighth)))
			}
			reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
			if err != nil {
				return nil, err
			}
			defer reply.Body.Close()
			if reply.StatusCode != http.StatusOK {
				return nil, fmt.Errorf("the reply is %s", reply.Status)
			}
			return []float64{costs[0], slices.Max(costs[1:]) / costs[0]}, nil
		},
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
