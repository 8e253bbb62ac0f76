package redirect

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
)

// These rules take the pod's calls to its sidecar. That accepts a connection before it
// knows whether anybody else would, so they keep from it the calls whose outcome the
// kernel can give, by sets that it fills (see [Sets]). "syn" stands for
// "tcp flags syn / syn,ack", "ack" for "tcp flags ack / rst,ack", and "owner" for "meta skuid . meta skgid":
//
//	chain outbound {
//		type nat hook output priority -100
//		oif "lo" return                  # loopback and the pod's own IPs
//		ack tcp sport @served redirect to :16006
//		jump bypass
//		ack tcp sport @redirected redirect to :16006
//		syn add @redirected { tcp sport }
//		syn meta priority set refusing map @leases meta priority . ip daddr . tcp dport @unserved4 redirect to :0
//		syn redirect to :16001
//	}
//	chain bypass {
//		owner 59777 . 58213 accept       # the sidecar
//		tcp dport 8000-8100 accept       # one for each skipped range
//		ip daddr 10.0.0.0/8 accept       # one for each skipped network
//		bypassing @leases jump outside
//	}
//	chain outside {
//		block . ip daddr & mask . tcp dport & mask @known4 return    # one for each size
//		accept
//	}
//	chain output {
//		type filter hook output priority 0
//		tcp flags rst,ack / rst,ack ct status dnat jump not_listening
//		owner != 59777 . 58213 ct status ! dnat meta l4proto tcp jump direct
//		...                              # see confine.go
//	}
//	chain not_listening {
//		tcp sequence 0 tcp sport 16001 drop
//		closed @leases return
//		tcp sequence 0 tcp sport 16006 drop
//	}
//	chain direct {
//		oif "lo" return
//		ct direction reply return
//		severed . ip daddr . tcp dport @known4 jump sever
//	}
//	chain sever {
//		jump bypass
//		reject with tcp reset
//	}

const (
	// bypassChain accepts the outgoing packets that are not for the sidecar.
	bypassChain       = "bypass"
	outsideChain      = "outside"
	severChain        = "sever"
	directChain       = "direct"
	notListeningChain = "not_listening"
)

// closedPort is one that no socket can have, so the kernel refuses what is redirected to it.
const closedPort = 0

func outbound() []rule {
	// NAT also sees a packet from the middle of a connection that conntrack has
	// forgotten or never saw. Only one that was the sidecar's may be reset.
	rules := []rule{
		skip(toLoopback()),
		served.resetForgotten(),
		jump(isTCP(), bypassChain),
		redirected.resetForgotten(),
		redirected.add(opensConnection(), tcpSourceOffset),
	}
	// nft aborts when it lists a map's value in a key, so that goes by way of the packet's
	// priority, which means nothing on lo.
	current := append(refusing.held(),
		&expr.Meta{Key: expr.MetaKeyPRIORITY, SourceRegister: true, Register: tagRegister}, &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: tagRegister})
	for _, f := range families {
		rules = append(rules, redirect(all(f.matches(), opensConnection(), current, f.destinationKey(f.bits(), portBits), unserved.has(f)), closedPort))
	}
	return append(rules, redirect(opensConnection(), mesh.OutboundPort))
}

// sidecarCompares compares the owner of a packet's socket with the sidecar.
func (c Config) sidecarCompares(op expr.CmpOp) match {
	if !c.ByGroup {
		return metaCompares(expr.MetaKeySKUID, op, nativeBytes(mesh.ProxyUID))
	}
	return match{
		&expr.Meta{Key: expr.MetaKeySKUID, Register: unix.NFT_REG32_00},
		&expr.Meta{Key: expr.MetaKeySKGID, Register: unix.NFT_REG32_01},
		&expr.Cmp{Op: op, Register: unix.NFT_REG32_00, Data: slices.Concat(nativeBytes(mesh.ProxyUID), nativeBytes(mesh.ProxyGID))},
	}
}

func (c Config) bypass() []rule {
	rules := []rule{accept(c.sidecarCompares(expr.CmpOpEq))}
	for _, ports := range c.SkipOutboundPorts {
		rules = append(rules, accept(toPorts(ports)))
	}
	for _, network := range c.SkipOutboundCIDRs {
		rules = append(rules, accept(toNetwork(network)))
	}
	return append(rules, jump(all(isTCP(), bypassing.held()), outsideChain))
}

func outside() (rules []rule) {
	for _, portBits := range blockPortBits {
		for _, f := range families {
			for _, addressBits := range f.blockBits {
				rules = append(rules, skip(all(f.matches(), isTCP(), loadTag(blockTag(addressBits, portBits)), f.destinationKey(addressBits, portBits), known.has(f))))
			}
		}
	}
	// A packet that is cut short would have matched none of those, whatever its address.
	return append(rules, accept(toPorts(mesh.PortRange{First: 1, Last: 0xffff})))
}

// output meets every packet, so most must leave it after a few rules.
func (c Config) output() []rule {
	application := c.sidecarCompares(expr.CmpOpNeq)
	return append([]rule{
		jump(all(tcpFlagsAre(tcpRST|tcpACK, tcpRST|tcpACK), conntrackHas(expr.CtKeySTATUS, statusDestinationNAT)), notListeningChain),
		jump(all(application, notRedirected(), isTCP()), directChain),
	}, untracked()...)
}

// direct leaves alone what stays in the pod, and the application's replies to its callers.
func direct() []rule {
	rules := []rule{
		skip(toLoopback()),
		skip(inDirection(replyDirection)),
	}
	for _, f := range families {
		rules = append(rules, jump(all(f.matches(), isTCP(), loadTag(severedAddress), f.destinationKey(f.bits(), portBits), known.has(f)), severChain))
	}
	return rules
}

func sever(missing features) []rule {
	if missing.reject { // and so nothing is called directly
		return nil
	}
	return []rule{jump(nil, bypassChain), reset(isTCP())}
}

// notListening drops the kernel's refusal of a SYN that was redirected to a port of the
// sidecar's, so that the dial is tried again until that is back. Such a reset has sequence
// number 0 (RFC 9293, section 3.10.7.1). Conntrack has seen it, so each try meets the NAT rules anew.
func notListening() []rule {
	const sequenceOffset = 4
	first := fieldIs(expr.PayloadBaseTransportHeader, sequenceOffset, []byte{0xff, 0xff, 0xff, 0xff}, make([]byte, 4))
	return []rule{
		drop(all(isTCP(), first, fromPort(mesh.OutboundPort))),
		skip(closed.held()),
		drop(all(isTCP(), first, fromPort(mesh.InboundPort))),
	}
}
