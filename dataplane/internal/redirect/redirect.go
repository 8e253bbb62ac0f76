// Package redirect installs the nftables rules that send a pod's TCP connections
// to its sidecar. It speaks netlink, so the image needs neither a shell nor the
// nft program. In nft's notation, the rules are:
//
//	table inet weir {
//		chain bypass {
//			meta skuid 59777 accept          # the sidecar
//			tcp dport 8000-8100 accept       # one for each skipped range
//			ip daddr 10.0.0.0/8 accept       # one for each skipped network
//		}
//		chain outbound {
//			type nat hook output priority -100
//			oif "lo" return                  # loopback and the pod's own IPs
//			tcp sport @served tcp flags ack / rst,ack redirect to :16006
//			jump bypass
//			tcp sport @redirected tcp flags ack / rst,ack redirect to :16006
//			tcp flags syn / syn,ack add @redirected { tcp sport }
//			tcp flags syn / syn,ack redirect to :16001
//		}
//		chain inbound {
//			type nat hook prerouting priority -100
//			fib daddr type != local return   # what the pod only forwards
//			tcp dport 16020 return           # the admin port
//			tcp dport 9000-9100 return       # one for each skipped range
//			tcp flags syn / syn,ack add @called { tcp dport }
//			tcp flags syn / syn,ack redirect to :16006
//		}
//	}
//
// An outgoing connection arrives on 127.0.0.1 or ::1, and an incoming one on its
// interface's address. SO_ORIGINAL_DST gives the address that was dialled. What
// the pod sends to itself meets only the outbound chain, since NAT settles a
// connection's destination once. An inet table covers both families and names no
// address of the pod, so the same rules serve IPv4-only, IPv6-only and
// dual-stack pods.
//
// Two more chains show the application its callers' addresses (caller_rules.go).
// Another two, with the sets, keep in the pod what NAT misses (confine.go), and
// the last keeps that from resetting a connection (invalid.go).
package redirect

import (
	"errors"
	"fmt"
	"net/netip"
	"os"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"

	"github.com/weirmesh/weir/internal/mesh"
)

// Config lists the destinations that bypass the sidecar.
type Config struct {
	SkipOutboundPorts []mesh.PortRange
	SkipOutboundCIDRs []netip.Prefix
	SkipInboundPorts  []mesh.PortRange
}

// chain has its rules in order. One with no hook is reached by a jump.
type chain struct {
	name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority nftables.ChainPriority
	rules    []rule
}

func (c Config) chains() []chain {
	const nat, filter = nftables.ChainTypeNAT, nftables.ChainTypeFilter
	dnat, snat := *nftables.ChainPriorityNATDest, *nftables.ChainPriorityNATSource
	return []chain{
		{name: bypassChain, rules: c.bypass()},
		{"outbound", nat, nftables.ChainHookOutput, dnat, outbound()},
		{"inbound", nat, nftables.ChainHookPrerouting, dnat, c.inbound()},
		// The first NAT rule to match wins, so these precede any that the pod adds.
		{"to_application", nat, nftables.ChainHookOutput, dnat - 1, toApplication()},
		{"from_caller", nat, nftables.ChainHookPostrouting, snat - 1, fromCaller()},
		{"confine", filter, nftables.ChainHookPostrouting, snat + 1, confine()},
		{"untracked", filter, nftables.ChainHookOutput, *nftables.ChainPriorityFilter, untracked()},
		{"invalid_input", filter, nftables.ChainHookInput, *nftables.ChainPriorityFilter, invalidInput()},
	}
}

func outbound() []rule {
	// NAT also sees a packet from the middle of a connection that conntrack has
	// forgotten or never saw. Only one that was the sidecar's may be reset.
	return []rule{
		skip(toLoopback()),
		served.resetForgotten(),
		jump(bypassChain),
		redirected.resetForgotten(),
		redirected.add(opensConnection(), tcpSourceOffset),
		redirect(opensConnection(), mesh.OutboundPort),
	}
}

// bypassChain accepts the outgoing packets that are not for the sidecar.
const bypassChain = "bypass"

func (c Config) bypass() []rule {
	rules := []rule{accept(fromUser(mesh.ProxyUID))}
	for _, ports := range c.SkipOutboundPorts {
		rules = append(rules, accept(toPorts(ports)))
	}
	for _, network := range c.SkipOutboundCIDRs {
		rules = append(rules, accept(toNetwork(network)))
	}
	return rules
}

func (c Config) inbound() []rule {
	rules := []rule{skip(toAnotherHost()), skip(toPorts(mesh.PortRange{First: mesh.AdminPort, Last: mesh.AdminPort}))}
	for _, ports := range c.SkipInboundPorts {
		rules = append(rules, skip(toPorts(ports)))
	}
	return append(rules, called.add(opensConnection(), tcpDestinationOffset), redirect(opensConnection(), mesh.InboundPort))
}

// Install replaces Weir's table in the calling thread's network namespace and
// leaves other tables alone. It is one transaction, so no packet meets half of
// the rules, and open connections keep their path.
func Install(config Config) error {
	conn, err := nftables.New(nftables.WithSockOptions(makeRoomForReplies))
	if err != nil {
		return fmt.Errorf("open nftables: %w", err)
	}

	// Deleting a table that does not exist would fail the transaction, and
	// adding one that does exist is allowed.
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "weir"}
	conn.AddTable(table)
	conn.DelTable(table)
	conn.AddTable(table)
	for _, name := range []portSet{served, redirected, called} {
		set := &nftables.Set{Table: table, Name: string(name), KeyType: nftables.TypeInetService, Dynamic: true, Size: 1 << 16}
		if err := conn.AddSet(set, nil); err != nil {
			return fmt.Errorf("describe the set %s: %w", name, err)
		}
	}
	for _, c := range config.chains() {
		added := conn.AddChain(&nftables.Chain{
			Table:    table,
			Name:     c.name,
			Type:     c.kind,
			Hooknum:  c.hook,
			Priority: &c.priority,
		})
		for _, r := range c.rules {
			conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: r})
		}
	}

	switch err := conn.Flush(); {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("install redirect rules: this needs the NET_ADMIN capability: %w", err)
	case err != nil:
		return fmt.Errorf("install redirect rules (the node's kernel needs nf_tables, nft_ct, nft_nat, nft_redir and nft_fib_inet, from Linux 5.2 or later): %w", err)
	}
	return nil
}

// makeRoomForReplies enlarges the socket's buffer. The kernel queues an echo and
// an acknowledgement for every rule before the first is read, and with long
// skip lists these overflow the default size.
func makeRoomForReplies(conn *netlink.Conn) error {
	return conn.SetReadBuffer(4 << 20)
}
