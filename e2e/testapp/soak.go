package main

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/weirmesh/weir/e2e/internal/soak"
	"github.com/weirmesh/weir/e2e/testapp/wire"
)

func serveSoak(ctx context.Context, folder string) error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	listeners := map[soak.Protocol]net.Listener{}
	for protocol, port := range soak.PodPorts() {
		if listeners[protocol], err = new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint(":", port)); err != nil {
			return err
		}
	}
	return soak.Serve(ctx, folder, pod, listeners)
}

// callSoak calls while the folder has its switch, for no longer than limit, and
// then idles so that its sidecar can be examined.
func callSoak(ctx context.Context, folder, host, limit string) error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	longest, err := time.ParseDuration(limit)
	if err != nil {
		return err
	}
	awaitSwitch := func(on bool) {
		for tick := time.Tick(100 * time.Millisecond); ctx.Err() == nil; <-tick {
			if _, err := os.Stat(filepath.Join(folder, wire.SoakSwitch)); (err == nil) == on {
				return
			}
		}
	}
	awaitSwitch(true)
	calling, stop := context.WithTimeout(ctx, longest)
	defer stop()
	go func() {
		awaitSwitch(false)
		stop()
	}()
	if err := soak.Call(calling, folder, pod, host, soak.PodPorts()); err != nil {
		return err
	}
	fmt.Println(wire.SoakEnded)
	<-ctx.Done()
	return nil
}
