//go:build linux

package loopback

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// transferBytes is the size of a large body, at the standard duration.
const transferBytes = 2 << 30

func memoryScenarios() []bench.Scenario {
	return []bench.Scenario{
		largeTransfer("slow-download", "a download to a slow reader", http.MethodGet),
		largeTransfer("slow-upload", "an upload to a slow server", http.MethodPut),
	}
}

// largeTransfer measures what one large body adds to the proxy's memory, when
// its sender is as fast as it can be and its receiver is not.
//
// That is the peak resident memory of the proxy's processes, less what they held after one small request. The
// kernel's socket buffers are not in it.
func largeTransfer(name, title, method string) bench.Scenario {
	return bench.Scenario{
		Name:      name,
		Title:     title,
		MaxRounds: 1,
		Together:  true,
		Run: subjects{}.each(func(ctx context.Context, t *trial) error {
			r, err := t.start(ctx, layout{handler: http.HandlerFunc(serveTransfer), needs: needs{LargeBodies: true}})
			if err != nil {
				return err
			}
			client := &http.Client{Transport: &http.Transport{}}
			defer client.CloseIdleConnections()
			// The first request brings the proxy's code into memory.
			if err := transfer(ctx, client, method, r.address, 1); err != nil {
				return fmt.Errorf("warming up: %w", err)
			}
			size := int64(transferBytes * t.Duration.Seconds() / bench.StandardDuration.Seconds())
			resetErr := r.proxy.ResetPeakMemory()
			before, beforeErr := r.proxy.PeakMemory()
			transferErr := transfer(ctx, client, method, r.address, size)
			peak, peakErr := r.proxy.PeakMemory()
			t.Record("peak memory added, MB", float64(peak-before)/1e6).Want(bench.Under(2))
			t.Record("memory before, MB", float64(before)/1e6)
			t.Record("body, MiB", float64(size>>20))
			return errors.Join(resetErr, beforeErr, transferErr, peakErr)
		}),
	}
}

// transfer moves size bytes, and checks that they all arrived.
func transfer(ctx context.Context, client *http.Client, method string, proxy netip.AddrPort, size int64) error {
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://%s/%d", proxy, size), nil)
	if err != nil {
		return err
	}
	if method == http.MethodPut {
		request.Body, request.ContentLength = io.NopCloser(io.LimitReader(filler{}, size)), size
	}
	reply, err := client.Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("the reply is %s", reply.Status)
	}
	if method == http.MethodPut {
		return nil
	}
	return readSlowly(ctx, reply.Body, size)
}

// serveTransfer sends or takes as many bytes as the path says.
func serveTransfer(w http.ResponseWriter, r *http.Request) {
	size, err := strconv.ParseInt(r.URL.Path[1:], 10, 64)
	if err == nil && r.Method == http.MethodGet {
		w.Header().Set("Content-Length", r.URL.Path[1:])
		_, _ = io.CopyN(w, filler{}, size) // the reader counts them
	} else if err == nil {
		err = readSlowly(r.Context(), r.Body, size)
	}
	if err != nil {
		w.WriteHeader(http.StatusBadRequest)
	}
}

// filler is an endless body of whatever the reader's buffer already held.
type filler struct{}

func (filler) Read(p []byte) (int, error) { return len(p), nil }

// readSlowly rests 4 ms after each mebibyte, and a second after every 1,024,
// starting with the first.
func readSlowly(ctx context.Context, body io.Reader, size int64) error {
	piece := make([]byte, 1<<20)
	for pieces := 0; ; pieces++ {
		n, err := io.ReadFull(body, piece[:min(size, int64(len(piece)))])
		size -= int64(n)
		if err != nil {
			return fmt.Errorf("%d bytes before the end of the body: %w", size, err)
		}
		if size == 0 {
			return nil
		}
		rest := 4 * time.Millisecond
		if pieces%1024 == 0 {
			rest = time.Second
		}
		if err := proc.Pause(ctx, rest); err != nil {
			return err
		}
	}
}
