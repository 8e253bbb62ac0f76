// Echo stands in for the image that Gateway API's mesh tests run, echo-advanced, which the
// test cluster cannot pull. It takes the arguments that the suite passes, and prints the
// fields that the suite parses. Each value is read from a request or a reply, as it arrived.
//
// The suite runs the image's own command as a server, and one called "client" in the same
// container. An image of ours holds one program, so this is both, under that name:
//
//	client --port=N --grpc=N --tcp=N --tls=N ...            serve
//	client URL [--method=M] [-H NAME:VALUE]... [--count=N]  call an http or a grpc URL
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "echo:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	if len(args) > 0 && !strings.HasPrefix(args[0], "-") {
		return call(ctx, os.Stdout, args[0], args[1:])
	}
	return serve(ctx, args)
}

// fieldLines has a line for each value of each field, as in "RequestHeader=Name:value".
func fieldLines(kind string, fields map[string][]string) string {
	var lines strings.Builder
	for name, values := range fields {
		for _, value := range values {
			fmt.Fprintf(&lines, "%s=%s:%s\n", kind, name, value)
		}
	}
	return lines.String()
}
