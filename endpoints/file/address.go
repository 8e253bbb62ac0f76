package file

import (
	"net"
	"net/netip"
	"strconv"
	"strings"
	"sync"

	"github.com/weirmesh/weir/endpoints/internal/field"
)

const (
	wantListen   = `an IP address and a port from 1 to 65535, such as 127.0.0.1:8080 or "[::1]:8080", or ":8080" for every address`
	wantEndpoint = `a server's IP address or DNS name and a port from 1 to 65535, such as 10.0.0.7:9001, "[fd00::7]:9001" or backend.internal:9001`
)

// dnsName admits underscores, as resolvers do. The last label cannot be all
// digits (RFC 1123 §2.1), so a mistyped IPv4 address is not taken for a name.
var dnsName = matcher(`^([a-z0-9_][a-z0-9_-]{0,62}\.)*([0-9][0-9_-]*)?[a-z_][a-z0-9_-]{0,62}\.?$`)

const maxDNSName = 254 // with the final dot

// addrPort is not valid for a name.
func (h hostPort) addrPort() netip.AddrPort { return netip.AddrPortFrom(h.ip, h.port) }

// parseHostPort takes an empty host for every address, and localhost for
// 127.0.0.1: resolving it would often count one server as two endpoints.
func parseHostPort(value string) (hostPort, bool) {
	host, portText, err := net.SplitHostPort(value)
	if err != nil {
		return hostPort{}, false
	}
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return hostPort{}, false
	}
	h := hostPort{port: uint16(port)}
	ip, err := netip.ParseAddr(host)
	switch name := strings.ToLower(host); {
	case err == nil:
		h.ip = ip.Unmap()
		return h, ip.Zone() == "" && !h.ip.IsMulticast()
	case name == "":
		h.ip = netip.IPv6Unspecified()
	case name == "localhost":
		h.ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case len(name) <= maxDNSName && dnsName(name):
		h.name = name
	default:
		return hostPort{}, false
	}
	return h, true
}

func listenField(to *hostPort) field.Field {
	return field.Field{Want: wantListen, Set: func(value string) (ok bool) {
		*to, ok = parseHostPort(value)
		return ok && to.name == ""
	}}
}

func endpointField(to *hostPort) field.Field {
	return field.Field{Want: wantEndpoint, Set: func(value string) (ok bool) {
		*to, ok = parseHostPort(value)
		return ok && !to.ip.IsUnspecified()
	}}
}

// covers reports whether a socket bound to listen takes ip, given that ip is
// one of this machine's. The proxy binds "::" for both families.
func covers(listen, ip netip.Addr) bool {
	return listen == ip || listen.IsUnspecified() && (listen.Is6() || ip.Is4())
}

// overlap reports whether two listeners cannot both be bound.
func overlap(a, b netip.AddrPort) bool {
	return a.Port() == b.Port() && (covers(a.Addr(), b.Addr()) || covers(b.Addr(), a.Addr()))
}

// ownListeners recognises the addresses that lead back to this proxy.
type ownListeners struct {
	byPort map[uint16][]*serviceConfig
	local  func() map[netip.Addr]bool
}

func newOwnListeners(services []serviceConfig) ownListeners {
	own := ownListeners{byPort: make(map[uint16][]*serviceConfig), local: sync.OnceValue(interfaceAddresses)}
	for i := range services {
		s := &services[i]
		own.byPort[s.listen.Port()] = append(own.byPort[s.listen.Port()], s)
	}
	return own
}

// find returns the name of the service that a dial of address would reach.
func (o ownListeners) find(address netip.AddrPort) (service string, found bool) {
	ip := address.Addr()
	for _, s := range o.byPort[address.Port()] {
		listen := s.listen.Addr()
		if listen == ip || covers(listen, ip) && (ip.IsLoopback() || o.local()[ip]) {
			return s.ID.Name, true
		}
	}
	return "", false
}

// interfaceAddresses is empty where a sandbox forbids asking. Only loops
// through loopback are noticed then.
func interfaceAddresses() map[netip.Addr]bool {
	addresses, _ := net.InterfaceAddrs()
	local := make(map[netip.Addr]bool)
	for _, a := range addresses {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			local[prefix.Addr()] = true
		}
	}
	return local
}
