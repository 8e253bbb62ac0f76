//go:build e2e

package upgrade

import (
	"fmt"
	"net"
	"net/netip"
	"sync"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/testdiscovery"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/testpki"
)

const (
	namespace     = testdiscovery.Namespace
	callerAccount = "caller"
	serverAccount = "server"
	servicePort   = 80
)

// discovery tells sidecars of Services that never change.
type discovery struct {
	root testpki.Pair

	mu       sync.Mutex
	services map[netip.Addr]*discoveryv1.Update
}

func serveDiscovery(t *testing.T, listener net.Listener) *discovery {
	t.Helper()
	d := &discovery{root: testpki.NewRoot(), services: map[netip.Addr]*discoveryv1.Update{}}
	(&testdiscovery.Server{Root: d.root, Inbound: inboundRules(), Resolve: d.resolve}).Serve(t, listener)
	return d
}

// inboundRules admits by identity alone, so every call that succeeds has had mutual TLS.
func inboundRules() *discoveryv1.Inbound {
	only := func(account string) *discoveryv1.InboundRule {
		return &discoveryv1.InboundRule{
			Policy: "only-" + account, Strict: true,
			Allow: &discoveryv1.AllowList{Accounts: []*discoveryv1.Account{{Namespace: namespace, Name: account}}},
		}
	}
	rules := &discoveryv1.Inbound{DefaultRule: only(callerAccount), Rules: map[uint32]*discoveryv1.InboundRule{}, Protocols: map[uint32]discoveryv1.Protocol{}}
	for _, k := range kinds() {
		rules.Rules[k.port(denied)] = only("another")
		for _, state := range []portState{open, closed, denied, manual} {
			if k.declared != discoveryv1.Protocol_PROTOCOL_UNSPECIFIED {
				rules.Protocols[k.port(state)] = k.declared
			}
		}
	}
	return rules
}

func (d *discovery) resolve(address *discoveryv1.Address) (*discoveryv1.Service, []*discoveryv1.Endpoint) {
	d.mu.Lock()
	defer d.mu.Unlock()
	ip, _ := netip.AddrFromSlice(address.GetIp())
	known := d.services[ip]
	return known.GetService(), known.GetAdded()
}

type service struct {
	name    string
	address string
}

// An endpoint is one of the ports that a server has for a kind of call.
type endpoint struct {
	*pod
	state portState
}

// addService makes one that takes its endpoints in turn, so that a few calls try them all.
// Each setting of above is a field and a value from a higher layer.
func (d *discovery) addService(k kind, above [][2]string, endpoints ...endpoint) service {
	d.mu.Lock()
	defer d.mu.Unlock()
	number := len(d.services) + 1
	ip, name := netip.AddrFrom4([4]byte{10, 96, byte(number >> 8), byte(number)}), fmt.Sprint("service-", number)
	update := &discoveryv1.Update{Service: &discoveryv1.Service{
		Namespace: namespace, Name: name, Port: servicePort, Protocol: k.declared,
		Policy: []*discoveryv1.Setting{{Field: "balancer.algorithm", Value: "RoundRobin"}},
	}}
	for _, setting := range above {
		update.Service.Policy = append(update.Service.Policy, &discoveryv1.Setting{Field: setting[0], Value: setting[1]})
	}
	for _, e := range endpoints {
		update.Added = append(update.Added, &discoveryv1.Endpoint{
			Address: &discoveryv1.Address{Ip: e.ip.AsSlice(), Port: k.port(e.state)}, Uid: e.name, Identity: testdiscovery.Identity(e.account),
		})
	}
	d.services[ip] = update
	return service{name, netip.AddrPortFrom(ip, servicePort).String()}
}
