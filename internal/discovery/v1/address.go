// Package discoveryv1 is the protocol between sidecars and the controller.
// discovery.proto describes it.
package discoveryv1

import (
	"math"
	"net/netip"
)

// NewAddress returns the wire form of addr.
func NewAddress(addr netip.AddrPort) *Address {
	return &Address{Ip: addr.Addr().AsSlice(), Port: uint32(addr.Port())}
}

// AddrPort returns the address, an IPv4-mapped one as IPv4. The result is not
// valid if the address is absent or malformed.
func (x *Address) AddrPort() netip.AddrPort {
	ip, ok := netip.AddrFromSlice(x.GetIp())
	port := x.GetPort()
	if !ok || port > math.MaxUint16 {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(ip.Unmap(), uint16(port))
}
