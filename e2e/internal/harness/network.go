package harness

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/prometheus/procfs"

	"github.com/weirmesh/weir/internal/testenv"
)

// controlPlaneIP is the address of the API server, the name server and the tests.
const controlPlaneIP = "10.0.0.1"

// Network returns a node's own network namespace, to dial or listen as the node does.
func (n *Node) Network(node string) *testenv.Netns {
	n.cluster.t.Helper()
	return testenv.NetnsOf(n.cluster.t, n.pid(node))
}

// pid is that of a process in the node's network.
func (n *Node) pid(node string) int {
	c := n.cluster
	c.t.Helper()
	text, err := os.ReadFile(filepath.Join(n.state, node, "pid"))
	c.must(err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	c.must(err)
	return pid
}

// Disconnect silently drops all that a node sends and is sent, until reconnect is called.
// Kubernetes takes longer to notice than a test lasts.
func (n *Node) Disconnect(node string) (reconnect func()) {
	n.cluster.t.Helper()
	// A link that is down, or a neighbour that does not answer, would soon bring errors.
	n.control(`table inet lost {
		chain in { type filter hook prerouting priority raw; iifname eth0 icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept; iifname eth0 drop; }
		chain out { type filter hook postrouting priority raw; oifname eth0 icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept; oifname eth0 drop; }
	}
`, "on", node, "nft", "--file", "-")
	return n.undo(func() { n.Run(node, "nft", "delete", "table", "inet", "lost") })
}

// SetLinkMTU changes the MTU of the nodes' link until the test ends. Pods keep theirs, of 1500.
func (n *Node) SetLinkMTU(mtu int) {
	n.cluster.t.Helper()
	set := func(mtu int) {
		for _, node := range NodeNames {
			n.control("", "run", "ip", "link", "set", node, "mtu", strconv.Itoa(mtu))
			n.Run(node, "ip", "link", "set", "eth0", "mtu", strconv.Itoa(mtu))
		}
	}
	n.undo(func() { set(1500) })
	set(mtu)
}

// PacketsTooBig counts the IPv4 and the IPv6 packets that a node has refused to forward for their size.
func (n *Node) PacketsTooBig(node string) [2]float64 {
	c := n.cluster
	c.t.Helper()
	proc, err := procfs.NewProc(n.pid(node))
	c.must(err)
	ipv4, err := proc.Snmp()
	c.must(err)
	ipv6, err := proc.Snmp6()
	c.must(err)
	return [2]float64{*ipv4.FragFails, *ipv6.OutPktTooBigs}
}

var outsideHosts atomic.Int32

// OutsideHost is a new host that is no part of the cluster, behind the nodes' router. It has
// an IPv4 address, an IPv6 one, and one in the pods' /16, as a database in a VPC may.
// The first two are outside the mesh's networks. Nothing translates addresses on the way.
func (n *Node) OutsideHost() (host *testenv.Netns, addresses []string) {
	c := n.cluster
	c.t.Helper()
	host = testenv.NewNetns(c.t)
	number := 2 + outsideHosts.Add(1)%250
	port := fmt.Sprint("outside-", number)
	// The router may remember this address's neighbour from an earlier run.
	mac := fmt.Sprintf("02:00:c6:33:64:%02x", number)
	n.control("", "run", "ip", "link", "add", port, "up", "master", "outside", "type", "veth", "peer", "name", "eth0", "address", mac, "netns", host.Path())
	c.t.Cleanup(func() { n.control("", "run", "ip", "link", "delete", port) })
	host.Run("ip", "link", "set", "eth0", "up")
	for _, network := range []string{"198.51.100.%d/24", "2001:db8:51::%d/64", "10.244.200.%d/24"} {
		gateway, own := fmt.Sprintf(network, 1), fmt.Sprintf(network, number)
		host.Run("ip", "address", "add", own, "dev", "eth0", "nodad")
		gateway, _, _ = strings.Cut(gateway, "/")
		own, _, _ = strings.Cut(own, "/")
		host.Run("ip", "route", "append", "default", "via", gateway)
		addresses = append(addresses, own)
	}
	return host, addresses
}

// Drop drops a share of the packets between these pods and all others, until restore is called.
// Those of the kubelet and the API server still pass.
func (n *Node) Drop(percent int, pods ...*Pod) (restore func()) {
	n.cluster.t.Helper()
	rules := fmt.Sprintf("ip saddr %s accept\nip daddr %[1]s accept\n", controlPlaneIP)
	for _, pod := range pods {
		// A packet between nodes meets these rules twice, and must have one chance.
		for end, device := range map[string]string{"saddr": "iifname", "daddr": "oifname"} {
			rules += fmt.Sprintf("ip %s %s %s pods numgen random mod 100 <= %d drop\n", end, pod.Status.PodIP, device, percent-1)
		}
	}
	return n.filter("loss", rules)
}

// Cut silently drops every packet of the connections that are now open to a
// port, until restore is called. New connections work.
func (n *Node) Cut(port string) (restore func()) {
	n.cluster.t.Helper()
	// Only connections made during this cut carry this mark.
	n.cuts++
	return n.filter("cut", fmt.Sprintf("meta l4proto tcp ct original proto-dst %s tcp flags == syn ct mark set %d\n"+
		"meta l4proto tcp ct original proto-dst %[1]s ct mark != %[2]d drop\n", port, n.cuts))
}

// CutFrom silently drops every packet of one pod's IPv4 connections to a port, until restore is called.
func (n *Node) CutFrom(pod *Pod, port string) (restore func()) {
	n.cluster.t.Helper()
	return n.filter("cut_from", fmt.Sprintf("meta l4proto tcp ct original ip saddr %s ct original proto-dst %s drop\n", pod.Status.PodIP, port))
}

// ReuseIP has the next pod on a deleted pod's node get its IPv4 address. The CNI plugin
// host-local goes on from the last address that it gave out.
func (n *Node) ReuseIP(deleted *Pod) {
	n.cluster.t.Helper()
	const script = `while [ -e "$0/$1" ]; do sleep 0.1; done; printf %s "$2" >"$0/last_reserved_ip.0"`
	ip := netip.MustParseAddr(deleted.Status.PodIP)
	n.Run(deleted.Spec.NodeName, "timeout", "60", "sh", "-c", script, "/var/lib/cni/networks/pods", ip.String(), ip.Prev().String())
}

// Reset answers every packet to a port with a reset, until restore is called.
func (n *Node) Reset(port string) (restore func()) {
	n.cluster.t.Helper()
	return n.filter("resets", fmt.Sprintf("ct direction original meta l4proto tcp ct original proto-dst %s reject with tcp reset\n", port))
}

// filter applies rules to what each node forwards.
func (n *Node) filter(table, rules string) (restore func()) {
	n.cluster.t.Helper()
	onBoth := func(script string) {
		for _, node := range NodeNames {
			n.control(script, "on", node, "nft", "--file", "-")
		}
	}
	onBoth(fmt.Sprintf("table inet %s { chain forward { type filter hook forward priority -1\n%s}\n}\n", table, rules))
	return n.undo(func() { onBoth("delete table inet " + table + "\n") })
}
