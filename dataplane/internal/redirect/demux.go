package redirect

import (
	"github.com/google/nftables/expr"

	"github.com/weirmesh/weir/internal/mesh"
)

// A caller may use one source port for two of the pod's ports. Both connections are redirected to
// 16006, so conntrack gives the second another source port, at the input hook. But early demux has by
// then found the socket of the first, and a kernel such as 6.1 delivers there: the second never opens.
// Later ones look again (nf_nat_inet_port_was_mangled in Linux).
//
// So the source port is zero while early demux looks, in a first segment and in all of such a
// connection's. The packet is then as it was, and so its checksum holds:
//
//	chain before_demux {
//		type filter hook prerouting priority last
//		iif "lo" return
//		tcp dport 16006 ct direction original ct status dnat jump hide_source
//	}
//	chain hide_source {
//		tcp sport 0 drop                         # or there would be a socket to find
//		ct state new tcp sport set 0
//		ct status snat tcp sport set 0
//	}
//	chain input {
//		type filter hook input priority first    # before any of the pod's own
//		iif "lo" return
//		tcp dport 16006 tcp sport 0 tcp sport set ct original proto-src
//		...                                      # see inbound.go
//	}
//	chain forward {                              # for what the pod's own NAT sends on
//		type filter hook forward priority first
//		tcp dport 16006 tcp sport 0 tcp sport set ct original proto-src
//	}
//
// The alternative, tcp_early_demux, is a sysctl, and only a privileged container may write one.

const hideSourceChain = "hide_source"

func beforeDemux() []rule {
	return []rule{
		skip(fromLoopback()),
		jump(all(toPort(mesh.InboundPort), inDirection(originalDirection), conntrackHas(expr.CtKeySTATUS, statusDestinationNAT)), hideSourceChain),
	}
}

func hideSource() []rule {
	zero := &expr.Immediate{Register: register, Data: portBytes(0)}
	return []rule{
		drop(all(isTCP(), fromPort(0))),
		setSourcePort(conntrackHas(expr.CtKeySTATE, expr.CtStateBitNEW), zero),
		setSourcePort(conntrackHas(expr.CtKeySTATUS, statusSourceNAT), zero),
	}
}

func restoreSource() rule {
	return setSourcePort(all(toPort(mesh.InboundPort), fromPort(0)), &expr.Ct{Key: expr.CtKeyPROTOSRC, Direction: originalDirection, Register: register})
}

// setSourcePort writes what load has put in the register, and leaves the checksum alone.
func setSourcePort(m match, load expr.Any) rule {
	return append(rule(m), load,
		&expr.Payload{OperationType: expr.PayloadWrite, SourceRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: tcpSourceOffset, Len: 2})
}
