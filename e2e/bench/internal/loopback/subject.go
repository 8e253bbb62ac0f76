//go:build linux

package loopback

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/e2e/bench/configs"
	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

// The optional subjects, which are kinds of [bench.PeerPackage]'s program.
const fasthttpName, httputilName, relayName = "fasthttp", "httputil", "relay"

// traefikName is optional too.
const traefikName = "traefik"

// Subjects returns every proxy that can be measured.
func Subjects(weirPath string) []bench.Subject {
	inGo := func(name string, peer bool) bench.Subject {
		return bench.Subject{Name: name, Peer: peer, Optional: true, Program: bench.Built(bench.PeerPackage), Args: []string{name}, Config: "goproxy.json"}
	}
	return []bench.Subject{
		{Name: bench.Weir, Program: weirPath, Args: []string{"run", "--config"}, Config: "weir.yaml"},
		{Name: "haproxy", Peer: true, Program: "haproxy", Args: []string{"-db", "-f"}, VersionArgs: []string{"-v"}, Config: "haproxy.cfg"},
		{Name: "nginx", Peer: true, Program: "nginx", Args: []string{"-e", "stderr", "-c"}, VersionArgs: []string{"-v"}, Config: "nginx.conf"},
		{Name: traefikName, Peer: true, Optional: true, Program: "traefik", Args: []string{"--configfile"}, VersionArgs: []string{"version"}, LateRoutes: true, Config: "traefik.yaml"},
		inGo(fasthttpName, true), inGo(httputilName, true), inGo(relayName, false),
	}
}

// needs is what a scenario asks of a proxy, in no proxy's own settings. Each subject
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
	// MoreServices is where Weir listens for further ones, with the same first endpoint.
	MoreServices []netip.AddrPort
}

// configValues is all that a subject's configuration depends on.
type configValues struct {
	needs
	Workers   int
	Dir       string // for the subject's own files
	Listen    netip.AddrPort
	Admin     netip.AddrPort
	Endpoints []netip.AddrPort
}

// PipelineDepth is for the templates.
func (configValues) PipelineDepth() int { return pipelineDepth }

// configure writes the subject's configuration and returns its command line.
func configure(group *proc.Group, s bench.Subject, v configValues) ([]string, error) {
	path := group.Path(s.Config)
	return slices.Concat([]string{s.Program}, s.Args, []string{path}), configs.Write(path, s.Config, v)
}
