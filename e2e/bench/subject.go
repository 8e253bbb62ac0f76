//go:build linux

package main

import (
	"context"
	"embed"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"strings"
	"text/template"
	"time"

	"github.com/weirmesh/weir/e2e/bench/internal/goproxy"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	weirName     = "weir"
	fasthttpName = string(goproxy.FastHTTP)
	httputilName = string(goproxy.HTTPUtil)
	relayName    = string(goproxy.Relay)
)

// subject is a proxy under test.
type subject struct {
	name        string
	peer        bool     // Weir's ratios are to the best of these
	guest       bool     // it takes part only in the scenarios that name it
	workers     int      // for Weir, which gets as many cores; 0 for the default
	program     string   // empty for no proxy at all
	args        []string // followed by the path of its configuration
	versionArgs []string // nil for a program built from this repository
	config      string   // a template under configs/, given a [site]
}

func allSubjects(weirPath string) []subject {
	return []subject{
		{name: weirName, program: weirPath, args: []string{"run", "--config"}, config: "weir.yaml"},
		{name: "haproxy", peer: true, program: "haproxy", args: []string{"-db", "-f"}, versionArgs: []string{"-v"}, config: "haproxy.cfg"},
		{name: "nginx", peer: true, program: "nginx", args: []string{"-e", "stderr", "-c"}, versionArgs: []string{"-v"}, config: "nginx.conf"},
		{name: fasthttpName, peer: true, guest: true, program: os.Args[0], args: goproxy.FastHTTP.Args(), config: "goproxy.json"},
		{name: httputilName, peer: true, guest: true, program: os.Args[0], args: goproxy.HTTPUtil.Args(), config: "goproxy.json"},
		{name: relayName, guest: true, program: os.Args[0], args: goproxy.Relay.Args(), config: "goproxy.json"},
	}
}

// needs is what a scenario asks of a proxy, in no proxy's terms. Each subject
// meets it as well as it can, and turns on nothing else that costs CPU.
type needs struct {
	// Failover asks it to favour quick endpoints, exclude failing ones, and
	// retry a GET that got no reply. No subject retries one that got a reply.
	Failover bool
	Bound    int           // requests at work on an endpoint; 0 for the default
	Timeout  time.Duration // until the reply's head; 0 for the default
	// LargeBodies asks it to stream bodies of any size, and LargeHeads to take
	// heads of up to 128 KiB.
	LargeBodies, LargeHeads bool
	HTTP2                   bool // in cleartext, on both sides
	// Tunnel asks it to pass bytes and not parse them, and Bulk says that they
	// are a long stream.
	Tunnel, Bulk bool
	// ReplyBuffer, when positive, is a size of buffer that holds a whole reply,
	// for a subject whose own is smaller.
	ReplyBuffer int
	// ShortConnections says that each caller sends one request and leaves.
	ShortConnections bool
	// ManyCallers asks for room for [idleCallers].
	ManyCallers bool
	// PipelinedConnections, when positive, lets a subject that can do so pipeline
	// requests, [pipelineDepth] deep. One that must be told how many connections to use takes this many.
	PipelinedConnections int
}

// site is all that a subject's configuration depends on.
type site struct {
	needs
	Workers   int
	Dir       string // for the subject's own files
	Listen    netip.AddrPort
	Admin     netip.AddrPort
	Endpoints []netip.AddrPort
}

// PipelineDepth is for the templates.
func (site) PipelineDepth() int { return pipelineDepth }

//go:embed configs
var configFiles embed.FS

var configs = template.Must(template.ParseFS(configFiles, "configs/*"))

// configure writes the subject's configuration and returns its command line.
func (s subject) configure(group *proc.Group, site site) ([]string, error) {
	var text strings.Builder
	if err := configs.ExecuteTemplate(&text, s.config+".tmpl", site); err != nil {
		return nil, err
	}
	path, err := group.WriteFile(s.config, text.String())
	return append(append([]string{s.program}, s.args...), path), err
}

func (s subject) version(ctx context.Context) (string, error) {
	if s.versionArgs == nil {
		return "", nil
	}
	output, err := exec.CommandContext(ctx, s.program, s.versionArgs...).CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("ask %s for its version: %w", s.name, err)
	}
	line, _, _ := strings.Cut(string(output), "\n")
	line, _, _ = strings.Cut(line, " - ") // HAProxy adds its home page
	return line, nil
}
