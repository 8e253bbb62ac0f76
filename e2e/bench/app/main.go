//go:build linux

// Command app is what the benchmark's pods serve, where nginx will not do.
//
//	app pattern|grpc|http ADDRESS
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/weirmesh/weir/e2e/bench/internal/pattern"
)

func main() {
	if len(os.Args) != 3 {
		log.Fatal("want the kind of server and its address")
	}
	log.Fatal(serve(os.Args[1], os.Args[2]))
}

func serve(kind, address string) error {
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp4", address)
	if err != nil {
		return err
	}
	switch kind {
	case "pattern":
		return pattern.Serve(listener)
	case "http":
		return serveHTTP(listener)
	case "grpc":
		server := grpc.NewServer()
		grpc_health_v1.RegisterHealthServer(server, health.NewServer())
		return server.Serve(listener)
	default:
		return fmt.Errorf("no server is called %q", kind)
	}
}
