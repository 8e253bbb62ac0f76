package live

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/dataplane/internal/accept/inbound"
	"github.com/weirmesh/weir/dataplane/internal/accept/outbound"
	"github.com/weirmesh/weir/dataplane/internal/accept/standalone"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/health"
	"github.com/weirmesh/weir/dataplane/internal/looplog"
	"github.com/weirmesh/weir/dataplane/internal/proxy"
	"github.com/weirmesh/weir/dataplane/internal/stage"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
	"github.com/weirmesh/weir/netpoll"
)

// These are what package dataplane gives a sidecar with the chart's memory limit.
const (
	memoryLimit         = 256 << 20
	sidecarConnections  = memoryLimit / (12 << 10)
	sidecarBufferBytes  = memoryLimit / 4
	sidecarSocketBytes  = memoryLimit / 16 * 5
	sidecarHeap         = memoryLimit / 5 * 3
	reservedDescriptors = 320
	loopDescriptors     = 5
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// child is a proxy inside its own process, with the parent as its controller.
// Its maps and front ends belong to the first loop.
type child struct {
	group       *netpoll.Group
	proxy       *proxy.Proxy
	standalone  *standalone.Standalone
	outbound    *outbound.Outbound
	inbound     *inbound.Inbound
	updates     map[netip.AddrPort]endpoints.Update
	redirects   map[netip.AddrPort]netip.AddrPort // the listener for each original address
	descriptors int                               // open at rest
}

// runProxy obeys commands until the parent has gone.
func runProxy(argument string) error {
	var s setup
	if err := json.Unmarshal([]byte(argument), &s); err != nil {
		return err
	}
	c, err := newChild(s)
	if err != nil {
		return err
	}
	ended := make(chan error)
	go func() { ended <- c.group.Run(context.Background()) }()
	go func() { ended <- c.obey(json.NewDecoder(os.Stdin)) }()
	return <-ended
}

func newChild(s setup) (*child, error) {
	time.Sleep(time.Nanosecond) // Go opens two descriptors for its first timer, which would seem to have leaked
	workers := max(s.Workers, 1)
	runtime.GOMAXPROCS(workers + 1)
	debug.SetMemoryLimit(sidecarHeap)
	var files unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return nil, err
	}
	connections := min(sidecarConnections, int(min(files.Cur, 1<<20))-reservedDescriptors-workers*loopDescriptors)
	group, err := netpoll.NewGroup(netpoll.Config{Loops: workers, BufferLimit: cmp.Or(s.BufferBytes, sidecarBufferBytes), SocketLimit: sidecarSocketBytes})
	if err != nil {
		return nil, err
	}
	log := looplog.New(slog.NewTextHandler(os.Stderr, nil))
	go log.Run(context.Background())
	c := &child{group: group, updates: make(map[netip.AddrPort]endpoints.Update), redirects: make(map[netip.AddrPort]netip.AddrPort)}
	c.proxy = proxy.New(group, stage.Limits{
		MaxConnections: cmp.Or(s.MaxConnections, connections), MaxHeadBytes: 128 << 10, HeadTimeout: 30 * time.Second,
	}, slog.New(log), rand.Uint64())
	return c, c.identify(s)
}

func (c *child) identify(s setup) error {
	pair, err := tls.X509KeyPair([]byte(s.Pair), []byte(s.Pair))
	if err != nil {
		return err
	}
	block, _ := pem.Decode([]byte(s.Root))
	root, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return err
	}
	return c.proxy.Identity().Set(endpoints.Credentials{Certificate: pair, Roots: []*x509.Certificate{root}})
}

func (c *child) obey(commands *json.Decoder) error {
	for {
		var next command
		if err := commands.Decode(&next); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var a answer
		var err error
		switch {
		case next.Route != nil:
			a.Address, err = c.listen(func() (netip.AddrPort, error) { return c.route(next.Route) })
		case next.Guard != nil:
			a.Address, err = c.listen(func() (netip.AddrPort, error) { return c.guard(*next.Guard, next.Rule) })
		default:
			a.Figures, err = c.figures()
		}
		if err == nil {
			err = Tell(a)
		}
		if err != nil {
			return err
		}
	}
}

// listen runs a task that may open a listener on the first loop.
func (c *child) listen(task func() (netip.AddrPort, error)) (address netip.AddrPort, failure error) {
	err := c.proxy.Do(context.Background(), func() {
		address, failure = task()
		if failure == nil {
			c.descriptors, failure = countDescriptors()
			c.descriptors -= c.group.Conns()
		}
	})
	return address, cmp.Or(err, failure)
}

func countDescriptors() (int, error) {
	open, err := os.ReadDir("/proc/self/fd")
	return len(open), err
}

func (c *child) route(r *route) (netip.AddrPort, error) {
	u := endpoints.Update{Address: r.Address, Snapshot: true, Added: r.Endpoints, Service: &endpoints.Service{
		ID: endpoints.ServiceID{Namespace: "live", Name: r.Name, Port: 80}, Protocol: cmp.Or(r.Protocol, endpoints.ProtocolAuto), Policy: r.Policy,
	}}
	if r.Standalone {
		return c.routeStandalone(u, r.Roots)
	}
	if c.outbound == nil {
		c.outbound = c.proxy.Outbound(c, endpoints.PresumedNetworks(nil))
		c.outbound.SetConnected(true)
	}
	c.updates[u.Address] = u
	c.outbound.Apply(&u)
	return c.redirect(u.Address, func(caller *netpoll.Conn) { c.outbound.Serve(caller, u.Address) })
}

func (c *child) routeStandalone(u endpoints.Update, roots string) (netip.AddrPort, error) {
	if roots != "" {
		u.Service.TLS = &tls.Config{ServerName: testpki.ServerName, MinVersion: tls.VersionTLS12, RootCAs: x509.NewCertPool()}
		u.Service.TLS.RootCAs.AppendCertsFromPEM([]byte(roots))
	}
	if c.standalone == nil {
		c.standalone = c.proxy.Standalone()
	}
	if err := c.standalone.Apply([]endpoints.Update{u}); err != nil {
		return netip.AddrPort{}, err
	}
	return c.standalone.Addr(u.Address), nil
}

// Subscribe answers in a later step, as a controller's stream does.
func (c *child) Subscribe(address netip.AddrPort) {
	c.group.Loops()[0].Post(func() { c.outbound.Apply(new(c.updates[address])) })
}

func (*child) Confirm(netip.AddrPort)                {}
func (*child) Unsubscribe(netip.AddrPort)            {}
func (*child) SubscribeByName(endpoints.ServiceID)   {}
func (*child) UnsubscribeByName(endpoints.ServiceID) {}

func (c *child) guard(server netip.AddrPort, rule endpoints.InboundRule) (netip.AddrPort, error) {
	c.inbound = c.proxy.Inbound(nil, nil)
	c.inbound.Apply(&endpoints.Inbound{Default: rule})
	return c.redirect(server, func(caller *netpoll.Conn) { c.inbound.Serve(caller, loopback, server) })
}

// redirect returns the address whose callers are served as if they had dialled original.
func (c *child) redirect(original netip.AddrPort, serve func(*netpoll.Conn)) (netip.AddrPort, error) {
	if !c.redirects[original].IsValid() {
		ln, err := c.proxy.Listen(netip.AddrPortFrom(loopback, 0), serve)
		if err != nil {
			return netip.AddrPort{}, err
		}
		c.redirects[original] = ln.Addr()
	}
	return c.redirects[original], nil
}

func (c *child) figures() (Figures, error) {
	s, err := c.proxy.Snapshot(context.Background())
	if err != nil {
		return Figures{}, err
	}
	open, err := countDescriptors()
	f := Figures{
		Connections: s.Connections, Trunks: s.Trunks, Streams: s.Streams, Descriptors: open - c.descriptors, BufferBytes: s.BufferBytes,
		Errors: make(map[string]int), Panics: int(c.proxy.Panics().Count()),
	}
	traffic := s.Other
	for i := range s.Services {
		traffic.Add(&s.Services[i].Stats)
		p := &s.Services[i].Pool
		f.Dialing += p.Dialing
		f.Busy += p.Busy
		f.Draining += p.Draining
		f.Idle += p.Idle
		f.Slots += p.Slots
		f.Waiting += p.Waiting
		f.Ejected += p.Endpoints[health.Ejected] + p.Endpoints[health.Probing]
		f.Ejections += int(p.Ejections)
	}
	for cause, count := range traffic.Errors {
		if count > 0 {
			f.Errors[fault.Cause(cause).String()] = int(count)
		}
	}
	return f, err
}
