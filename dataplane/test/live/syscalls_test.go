//go:build linux && e2e

package live_test

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/weirmesh/weir/dataplane/test/live"
	"github.com/weirmesh/weir/internal/testenv"
)

func TestSystemCallsPerRequestBetweenSidecars(t *testing.T) {
	const requests = 1000
	target := live.Start(t, live.ByService, "", named(t, "a"))
	client := http.Client{Transport: new(http.Transport), Timeout: time.Minute}
	defer client.CloseIdleConnections()
	call := func() {
		reply, err := client.Get("http://" + target.Address().String())
		if err != nil {
			t.Fatal(err)
		}
		defer reply.Body.Close()
		if body, err := io.ReadAll(reply.Body); string(body) != "a" {
			t.Fatalf("got %q, %v", body, err)
		}
	}
	call() // and its handshake
	var traces []func() testenv.SystemCalls
	for _, sidecar := range target.Proxies() {
		traces = append(traces, testenv.Trace(t, sidecar.ID()))
	}
	for range requests {
		call()
	}
	for i, stop := range traces {
		target.Proxies()[i].Figures() // which its loop gives once the last write has returned
		stop().ExpectEach(t, requests, testenv.SystemCalls{"recvfrom": 2, "sendto": 2})
	}
}
