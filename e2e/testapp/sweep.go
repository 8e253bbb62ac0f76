package main

import (
	"context"
	"encoding/json"
	"flag"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// runSweep calls each host at the next port after every pause, so that every
// call is the first to its address until the ports come round again. It ends
// when it is told to stop, or after five minutes.
func runSweep(ctx context.Context, args []string) error {
	flags := flag.NewFlagSet("sweep", flag.ExitOnError)
	hosts := flags.String("hosts", "", "the IPs to call, with commas between")
	path := flags.String("path", "/", "what to ask for")
	if err := flags.Parse(args); err != nil {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, 5*time.Minute)
	defer stop()
	total := &load{onFirstOutcome: func() {}, report: newReport()}
	var calls sync.WaitGroup
	for turn := 0; ctx.Err() == nil; turn++ {
		for host := range strings.SplitSeq(*hosts, ",") {
			address := net.JoinHostPort(host, strconv.Itoa(wire.FirstSweptPort+turn%wire.SweptPorts))
			request := &http.Request{Method: http.MethodGet, URL: &url.URL{Scheme: "http", Host: address, Path: *path}}
			c := caller{load: &load{request: request, timeout: wire.SweepTimeout, fresh: true}}
			calls.Go(func() { total.record(c.call(ctx)) })
		}
		time.Sleep(wire.SweepPause)
	}
	calls.Wait()
	return json.NewEncoder(os.Stdout).Encode(total.report)
}
