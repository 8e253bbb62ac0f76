//go:build linux

// Command peer is the benchmark's backends, and its subjects that are written in
// Go, other than Weir. It is a program apart so that the Kubernetes libraries,
// which the benchmark links, add nothing to their heaps.
//
//	peer fasthttp|httputil|relay CONFIG.json
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"runtime/debug"

	"github.com/weirmesh/weir/e2e/internal/backend"
)

// Config is what a proxy is told.
type Config struct {
	Listen, Endpoint netip.AddrPort
	// ReplyBytes, when positive, is the size of buffer that holds a whole reply.
	ReplyBytes int
	// PipelinedConnections, when positive, has fasthttp pipeline all requests
	// on that many connections.
	PipelinedConnections int
}

// upstreamConnections is more than any scenario has callers.
const upstreamConnections = 2048

func main() {
	backend.Main()
	if len(os.Args) != 3 {
		log.Fatal("want the kind of proxy and the path of its configuration")
	}
	log.Fatal(serve(os.Args[1], os.Args[2]))
}

func serve(kind, configPath string) error {
	text, err := os.ReadFile(configPath)
	if err != nil {
		return err
	}
	var config Config
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	// They are measured for CPU alone, so they may spend memory to save it.
	debug.SetGCPercent(800)
	if kind == "relay" {
		return serveRelay(config)
	}
	// TCP keep-alive would cost each connection four system calls.
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp4", config.Listen.String())
	if err != nil {
		return err
	}
	switch kind {
	case "fasthttp":
		return serveFastHTTP(listener, config)
	case "httputil":
		return serveHTTPUtil(listener, config)
	default:
		return fmt.Errorf("no proxy is called %q", kind)
	}
}
