package redirect

import (
	"slices"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
)

// Connections between the application and its sidecar are addressed to other
// hosts, and only NAT keeps them in the pod. NAT misses a packet that conntrack
// finds invalid, or whose connection it has forgotten, as it does a minute after
// one end has closed. These chains stop such a packet from leaving in plaintext.
// "swapped" stands for `oif "lo" ct status dnat ct status snat`:
//
//	chain confine {
//		type filter hook postrouting priority 101
//		marked swapped ip daddr 127.0.0.0/8 return
//		marked swapped tcp flags ack / rst,ack add @served { tcp dport }
//		marked swapped return
//		marked drop
//		swapped tcp flags syn / syn,ack tcp dport @served drop
//		oif "lo" return
//		meta priority 0:5 meta l4proto tcp ip ttl 1 drop
//	}
//	chain untracked {
//		type filter hook output priority 0
//		ct state new,established,related return
//		...                                      # see invalid.go
//		oif "lo" return
//		tcp flags ack / rst,ack tcp sport @served drop
//		jump bypass
//		tcp flags ack / rst,ack tcp sport @redirected drop
//	}

// A portSet has ports of the application's. The rules fill it, and it has room for all.
type portSet string

const (
	// served has those on which the application has accepted a dial of the sidecar's.
	served portSet = "served"
	// redirected has those from which it has dialled through the sidecar.
	redirected portSet = "redirected"
	// called has those at which a caller has been sent to the sidecar.
	called portSet = "called"
)

// has and add must follow a match for TCP.
func (s portSet) has(portOffset uint32) match {
	return match{loadPort(portOffset, register), &expr.Lookup{SourceRegister: register, SetName: string(s)}}
}

func (s portSet) add(m match, portOffset uint32) rule {
	return append(rule(m), loadPort(portOffset, register), &expr.Dynset{Operation: unix.NFT_DYNSET_OP_ADD, SrcRegKey: register, SetName: string(s)})
}

func (s portSet) sends() match { return all(continuesConnection(), s.has(tcpSourceOffset)) }

// resetForgotten is a NAT rule, and so meets only what conntrack does not know.
// The sidecar's listener answers it with a reset, as a peer that had closed would.
func (s portSet) resetForgotten() rule { return redirect(s.sends(), mesh.InboundPort) }

// confine lets a marked packet reach the application as from its caller, or nobody.
func confine() []rule {
	var trials, closedSockets []rule
	for _, f := range families {
		// [Dialer.Check] takes a new port each time, which would fill the set.
		trials = append(trials, skip(all(marked(), swapped(), toNetwork(f.loopback))))
		hopLimit := fieldIs(expr.PayloadBaseNetworkHeader, f.hopLimit, []byte{0xff}, []byte{markHopLimit})
		closedSockets = append(closedSockets, drop(all(hasMarkPriority(), f.matches(), isTCP(), hopLimit)))
	}
	return slices.Concat(trials, []rule{
		served.add(all(marked(), swapped(), continuesConnection()), tcpDestinationOffset),
		skip(all(marked(), swapped())),
		drop(marked()),
		// Another's dial has met the conntrack entry of one of ours that was reset.
		drop(all(swapped(), opensConnection(), served.has(tcpDestinationOffset))),
		skip(toLoopback()),
	}, closedSockets)
}

// untracked is for the application's packets that NAT does not see.
func untracked() []rule {
	return []rule{
		skip(conntrackHas(expr.CtKeySTATE, expr.CtStateBitNEW|expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED)),
		invalidFromListener(mesh.OutboundPort),
		invalidFromListener(mesh.InboundPort),
		skip(toLoopback()),
		drop(served.sends()),
		jump(bypassChain),
		drop(redirected.sends()),
	}
}
