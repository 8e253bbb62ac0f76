package redirect

import (
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
)

// These rules take the pod's callers to its sidecar. "syn" stands for "tcp flags syn / syn,ack":
//
//	chain inbound {
//		type nat hook prerouting priority -100
//		tcp dport 16020 return                       # the admin port
//		tcp dport 9000-9100 return                   # one for each skipped range
//		syn fib daddr type local jump callers        # and not what the pod only forwards
//	}
//	chain callers {
//		ip ttl 145-160 redirect to :0                # see unmeshed.go
//		socket transparent <= 1 add @called { tcp dport } redirect to :16006
//		redirect to :0                               # nothing listens
//	}
//
// Some kernels lack the module for fib. There the set known starts with the pod's addresses, and
// learns one that is added later from its first caller, whose SYN is redirected when it is sent
// again a second later. No caller gets past the sidecar, but an address never leaves the set,
// and one that the pod's own NAT changes never enters it.
//
//	chain inbound {
//		...
//		syn own . ip daddr @known4 jump callers
//		syn meta priority set unknown
//	}
//	chain input {
//		...                                          # see demux.go
//		meta priority unknown add @known4 { own . ip daddr }
//		meta priority unknown drop
//		...                                          # see invalid.go
//	}

const callersChain = "callers"

// unknownPriority is no class that a queueing discipline is likely to have.
const unknownPriority = 0xfffe5745

func toThePod() match {
	return match{
		&expr.Fib{Register: register, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: nativeBytes(unix.RTN_LOCAL)},
	}
}

func (f family) ownKey() match {
	return all(f.matches(), isTCP(), loadTag(ownAddress), f.destinationKey(f.bits(), 0))
}

func (c Config) inbound(missing features) []rule {
	rules := []rule{skip(toPort(mesh.AdminPort))}
	for _, ports := range c.SkipInboundPorts {
		rules = append(rules, skip(toPorts(ports)))
	}
	if !missing.fib {
		return append(rules, jump(all(opensConnection(), toThePod()), callersChain))
	}
	for _, f := range families {
		rules = append(rules, jump(all(opensConnection(), f.ownKey(), known.has(f)), callersChain))
	}
	return append(rules, append(rule(opensConnection()),
		&expr.Immediate{Register: register, Data: nativeBytes(unknownPriority)}, &expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: register}))
}

// callers never lets a SYN go on as it is, since the application may begin to listen before it arrives.
func callers(missing features) []rule {
	listening := hasSocket()
	if missing.socket {
		listening = nil
	}
	return append(refuseDialsToUnmeshed(),
		redirect(match(called.add(all(isTCP(), listening), tcpDestinationOffset)), mesh.InboundPort),
		redirect(isTCP(), closedPort),
	)
}

// hasSocket matches if a socket would take the packet: the comparison always holds.
func hasSocket() match {
	return match{
		&expr.Socket{Key: expr.SocketKeyTransparent, Register: register},
		&expr.Cmp{Op: expr.CmpOpLte, Register: register, Data: []byte{1}},
	}
}

func input(missing features) []rule {
	rules := []rule{skip(fromLoopback())}
	if !missing.headerEdits {
		rules = append(rules, restoreSource())
	}
	if missing.fib {
		unknown := metaIs(expr.MetaKeyPRIORITY, nativeBytes(unknownPriority))
		for _, f := range families {
			rules = append(rules, rule(all(unknown, f.ownKey(), known.add(f))))
		}
		rules = append(rules, drop(unknown))
	}
	return append(rules, invalidFromCaller())
}
