//go:build linux

// Package goproxy has the benchmark's subjects that are written in Go, other
// than Weir. Each runs as a copy of the calling program, whose main must begin
// with [Main].
package goproxy

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/netip"
	"os"
	"runtime/debug"
)

const childArgument = "serve-as-proxy"

// Kind is one of the proxies.
type Kind string

// The kinds.
const (
	FastHTTP Kind = "fasthttp"
	HTTPUtil Kind = "httputil"
	Relay    Kind = "relay"
)

// Args returns the arguments that make this program a proxy. The path of a
// [Config] in JSON must follow them.
func (k Kind) Args() []string { return []string{childArgument, string(k)} }

// Config is what a proxy is told.
type Config struct {
	Listen, Endpoint netip.AddrPort
	// ReplyBytes, when positive, is the size of buffer that holds a whole reply.
	ReplyBytes int
	// PipelinedConnections, when positive, has [FastHTTP] pipeline all requests
	// on that many connections.
	PipelinedConnections int
}

// upstreamConnections is more than any scenario has callers.
const upstreamConnections = 2048

// Main returns at once unless this process was given [Kind.Args]. Then it
// serves until it is killed.
func Main() {
	if len(os.Args) == 4 && os.Args[1] == childArgument {
		log.Fatal(serve(Kind(os.Args[2]), os.Args[3]))
	}
}

func serve(kind Kind, configPath string) error {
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
	if kind == Relay {
		return serveRelay(config)
	}
	// TCP keep-alive would cost each connection four system calls.
	listener, err := (&net.ListenConfig{KeepAlive: -1}).Listen(context.Background(), "tcp4", config.Listen.String())
	if err != nil {
		return err
	}
	switch kind {
	case FastHTTP:
		return serveFastHTTP(listener, config)
	case HTTPUtil:
		return serveHTTPUtil(listener, config)
	default:
		return fmt.Errorf("no proxy is called %q", kind)
	}
}
