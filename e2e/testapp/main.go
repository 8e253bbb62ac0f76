// The test application is the workload of the cluster tests and of config/demo.
// It serves with net/http and knows nothing of the mesh.
//
//	weir-testapp              do nothing until told to stop
//	weir-testapp serve        answer requests with the pod's name
//	weir-testapp load [flags] send a bounded load, and print a report as JSON
//	weir-testapp get URL      print the body of one reply
//	weir-testapp drop|undrop  start or stop dropping packets to the pod's traffic port
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "weir-testapp:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	switch {
	case len(args) == 0:
		<-ctx.Done()
		return nil
	case args[0] == "serve" && len(args) == 1:
		return serve(ctx)
	case args[0] == "load":
		return runLoad(ctx, args[1:])
	case args[0] == "get" && len(args) == 2:
		return get(ctx, args[1])
	case (args[0] == "drop" || args[0] == "undrop") && len(args) == 1:
		return dropPackets(args[0] == "drop")
	}
	return errors.New("usage: weir-testapp [serve | load FLAGS | get URL | drop | undrop]")
}

func get(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return err
	}
	reply, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if _, err := io.Copy(os.Stdout, reply.Body); err != nil {
		return err
	}
	if reply.StatusCode != http.StatusOK {
		return fmt.Errorf("%s answered %s", url, reply.Status)
	}
	return nil
}
