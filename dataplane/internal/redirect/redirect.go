// Package redirect installs the nftables rules that send a pod's TCP connections
// to its sidecar. It speaks netlink, so the image needs neither a shell nor the
// nft program. Each file gives its own rules in nft's notation:
//
//	outbound.go      take the pod's calls to port 16001, or leave their outcome to the kernel
//	inbound.go       take its callers to port 16006
//	demux.go         tell apart two of them that share a source port
//	caller_rules.go  show the application its callers' addresses
//	confine.go       keep in the pod what NAT misses
//	invalid.go       keep that from resetting a connection
//	edit.go          let the sidecar fill the sets
//
// An outgoing connection arrives on 127.0.0.1 or ::1, and an incoming one on its
// interface's address. SO_ORIGINAL_DST gives the address that was dialled. What
// the pod sends to itself meets only the outbound chain, since NAT settles a
// connection's destination once. One inet table serves IPv4-only, IPv6-only and
// dual-stack pods.
package redirect

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/google/nftables"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
)

const tableName = "weir"

// Config lists the destinations that bypass the sidecar.
type Config struct {
	SkipOutboundPorts []mesh.PortRange
	SkipOutboundCIDRs []netip.Prefix
	SkipInboundPorts  []mesh.PortRange
	// ByGroup says that the sidecar has [mesh.ProxyGID], so that others with its user are redirected.
	ByGroup bool
}

// chain has its rules in order. One with no hook is reached by a jump.
type chain struct {
	name     string
	kind     nftables.ChainType
	hook     *nftables.ChainHook
	priority nftables.ChainPriority
	rules    []rule
}

func (c chain) addTo(conn *nftables.Conn, table *nftables.Table) {
	added := conn.AddChain(&nftables.Chain{Table: table, Name: c.name, Type: c.kind, Hooknum: c.hook, Priority: &c.priority})
	for _, r := range c.rules {
		conn.AddRule(&nftables.Rule{Table: table, Chain: added, Exprs: r})
	}
}

// chains do without the missing features. Each comes before those that jump to it.
func (c Config) chains(missing features) []chain {
	const nat, filter = nftables.ChainTypeNAT, nftables.ChainTypeFilter
	dnat, snat := *nftables.ChainPriorityNATDest, *nftables.ChainPriorityNATSource
	chains := []chain{
		{name: outsideChain, rules: outside()},
		{name: bypassChain, rules: c.bypass()},
		{name: severChain, rules: sever(missing)},
		{name: directChain, rules: direct()},
		{name: notListeningChain, rules: notListening()},
		{name: callersChain, rules: callers(missing)},
		{name: editChain, rules: edits(missing)},
		{name: markedChain, rules: confineMarked()},
		{"outbound", nat, nftables.ChainHookOutput, dnat, outbound()},
		{"inbound", nat, nftables.ChainHookPrerouting, dnat, c.inbound(missing)},
		// The first NAT rule to match wins, so these precede any that the pod adds.
		{"to_application", nat, nftables.ChainHookOutput, dnat - 1, toApplication()},
		{"from_caller", nat, nftables.ChainHookPostrouting, snat - 1, fromCaller()},
		{"confine", filter, nftables.ChainHookPostrouting, snat + 1, confine()},
		{"output", filter, nftables.ChainHookOutput, *nftables.ChainPriorityFilter, c.output()},
		{"input", filter, nftables.ChainHookInput, *nftables.ChainPriorityFirst, input(missing)},
	}
	if missing.headerEdits {
		return chains
	}
	return append(chains,
		chain{name: hideSourceChain, rules: hideSource()},
		chain{"before_demux", filter, nftables.ChainHookPrerouting, *nftables.ChainPriorityLast, beforeDemux()},
		chain{"forward", filter, nftables.ChainHookForward, *nftables.ChainPriorityFirst, []rule{restoreSource()}},
	)
}

// Install replaces Weir's table in the calling thread's network namespace and
// leaves other tables alone. It is one transaction, so no packet meets half of
// the rules, and open connections keep their path.
func Install(config Config) error {
	err := install(config, nil)
	if isUnsupported(err) {
		required, optional, _ := MissingModules() // or else the first error stands
		if len(required) > 0 {
			return fmt.Errorf("install redirect rules: the node's kernel lacks the module %s", strings.Join(required, ", and "))
		}
		err = install(config, optional)
	}
	switch {
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("install redirect rules: this needs the NET_ADMIN capability: %w", err)
	case err != nil:
		return fmt.Errorf("install redirect rules, which need Linux 5.4 or later: %w", err)
	}
	return nil
}

func install(config Config, missingModules []string) error {
	own, err := interfaceZones()
	if err != nil {
		return fmt.Errorf("list the pod's addresses: %w", err)
	}
	replace := func(missing features) error {
		return transact(func(conn *nftables.Conn) error { return replaceTable(conn, config.chains(missing), own) })
	}
	missing := featuresOf(missingModules)
	if err = replace(missing); errors.Is(err, os.ErrPermission) {
		missing.headerEdits = true
		err = replace(missing)
	}
	return err
}

// setIDs guards a counter of the nftables library, which has no lock of its own.
var setIDs sync.Mutex

func replaceTable(conn *nftables.Conn, chains []chain, own map[netip.Addr]string) error {
	// Deleting a table that does not exist would fail the transaction, and
	// adding one that does exist is allowed.
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: tableName}
	conn.AddTable(table)
	conn.DelTable(table)
	conn.AddTable(table)

	setIDs.Lock()
	defer setIDs.Unlock()
	err := conn.AddSet(describeLeases(table), nil)
	for _, s := range []portSet{served, redirected, called} {
		err = errors.Join(err, conn.AddSet(s.describe(table), nil))
	}
	for _, f := range families {
		var elements []nftables.SetElement
		for address := range own {
			if address.BitLen() == f.bits() {
				elements = append(elements, nftables.SetElement{Key: element(ownAddress, netip.AddrPortFrom(address, 0))})
			}
		}
		err = errors.Join(err, conn.AddSet(known.describe(table, f), elements), conn.AddSet(unserved.describe(table, f), nil))
	}
	for _, c := range chains {
		c.addTo(conn, table)
	}
	return err
}

// transact has the kernel make all of the changes, or none.
func transact(change func(*nftables.Conn) error) error {
	conn, err := nftables.New(nftables.WithSockOptions(makeRoom, limitWait))
	if err == nil {
		// A kernel without nf_tables answers a whole batch with one error, and the library would wait for ever for the rest.
		if _, err = conn.ListTablesOfFamily(nftables.TableFamilyINet); errors.Is(err, unix.EINVAL) {
			err = unix.EOPNOTSUPP
		}
	}
	if err == nil {
		err = change(conn)
	}
	if err == nil {
		err = conn.Flush()
	}
	return err
}

// makeRoom enlarges the socket's buffers. A transaction is one message, and the kernel
// queues an echo and an acknowledgement for every rule before the first is read. With long
// skip lists these overflow the default sizes.
func makeRoom(conn *netlink.Conn) error {
	return errors.Join(conn.SetWriteBuffer(1<<20), conn.SetReadBuffer(4<<20))
}

// limitWait is for a kernel that gives a transaction up, as for want of memory, with fewer answers than the library awaits.
func limitWait(conn *netlink.Conn) error { return conn.SetReadDeadline(time.Now().Add(time.Minute)) }
