package live

import (
	"encoding/json"
	"errors"
	"net/netip"
	"sync"
	"testing"

	"github.com/weirmesh/weir/endpoints"
)

// Proxy is the test's hold on a proxy's process.
type Proxy struct {
	*Process

	asking sync.Mutex
}

// Figures are a proxy's, summed over its services.
type Figures struct {
	// Connections are callers' and endpoints' together.
	Connections int
	// Trunks are those of them that carry Streams between sidecars.
	Trunks, Streams int
	// Descriptors is how many more the process has open than when it was last given a service.
	Descriptors int
	BufferBytes int // on loan
	// Links to endpoints, by state.
	Dialing, Busy, Draining, Idle int
	// Slots are taken, and Waiting is the requests in the queue for one.
	Slots, Waiting int
	// Ejected is the endpoints that are out now, or on trial. Ejections is all that there have been.
	Ejected, Ejections int
	// Errors has the causes that have been counted, by their labels in weir_errors_total.
	Errors map[string]int
	Panics int
}

// TLSBytes is the most that an idle connection's TLS counts among the buffers.
const TLSBytes = 44 << 10

// Ends counts callers and links, whether they are sockets or streams. A trunk is neither, and outlasts its last stream.
func (f Figures) Ends() int { return f.Connections - f.Trunks + f.Streams }

// setup is a proxy's argument. Root and Pair are in PEM.
type setup struct {
	Limits
	Root, Pair string
}

// command is what a test asks of a proxy. With no field set, it asks for the figures.
type command struct {
	Route *route
	// Guard has the proxy take a server's incoming connections, under Rule.
	Guard *netip.AddrPort
	Rule  endpoints.InboundRule
}

// route is what the controller or the standalone file would say of an address.
type route struct {
	Address    netip.AddrPort
	Standalone bool
	Name       string
	Policy     endpoints.Policy
	Protocol   endpoints.Protocol
	Roots      string
	Endpoints  []endpoints.Endpoint
}

type answer struct {
	// Address is the one to dial for a route or a guarded server.
	Address netip.AddrPort
	Figures Figures
}

func startProxy(t testing.TB, name string, s setup) *Proxy {
	t.Helper()
	argument, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{Process: spawn(t, name, proxyRole, string(argument))}
	t.Cleanup(func() {
		p.Continue()
		f := p.Figures()
		if f.Panics > 0 {
			t.Errorf("%s counted %d panics", name, f.Panics)
		}
		if t.Failed() {
			t.Logf("%s has %+v", name, f)
		}
	})
	return p
}

// Figures reads them from a proxy that is not stopped. Any goroutine may call it.
func (p *Proxy) Figures() Figures {
	p.t.Helper()
	a, err := p.try(command{})
	if err != nil {
		p.t.Errorf("%s gave no figures: %v", p.name, err)
	}
	return a.Figures
}

func (p *Proxy) ask(c command) answer {
	p.t.Helper()
	a, err := p.try(c)
	if err != nil {
		p.t.Fatalf("%s did not answer: %v", p.name, err)
	}
	return a
}

func (p *Proxy) try(c command) (a answer, err error) {
	p.asking.Lock()
	defer p.asking.Unlock()
	err = errors.Join(json.NewEncoder(p.input).Encode(c), p.hear(&a))
	return a, err
}
