package lockdown

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
)

// This file reads the policies of earlier runs as evidence, since sidecars forget their callers when they restart.

func isOurs(policy *v1alpha1.InboundPolicy) bool {
	return policy.Labels[writtenByLabel] == writtenBy && policy.Spec.Allow != nil
}

// earlier returns those that select a workload's pods, under each port that they name or else under OtherPorts.
func (p *planner) earlier(workload edges.Party) map[uint16][]*v1alpha1.InboundPolicy {
	byPort := map[uint16][]*v1alpha1.InboundPolicy{}
	for _, pod := range p.meshedPods(workload) {
		for port, rule := range p.inForce.InForce(pod, p.objects.ChartStrict) {
			for _, policy := range rule.Policies {
				old := p.existing(policy.Namespace, policy.Name)
				if isOurs(old) && (port == inboundpolicy.OtherPorts || len(old.Spec.Ports) > 0) && !slices.Contains(byPort[port], old) {
					byPort[port] = append(byPort[port], old)
				}
			}
		}
	}
	return byPort
}

// ofPeers returns the earlier policies of a workload's peers, under its own ports.
func (p *planner) ofPeers(peers map[uint16][]edges.Target) map[uint16][]*v1alpha1.InboundPolicy {
	byPort := map[uint16][]*v1alpha1.InboundPolicy{}
	for port, others := range peers {
		for _, peer := range others {
			for _, old := range p.earlier(peer.Party)[peer.Port] {
				if !slices.Contains(byPort[port], old) {
					byPort[port] = append(byPort[port], old)
				}
			}
		}
	}
	return byPort
}

// addEarlierCallers adds the callers that earlier policies list.
func (p *planner) addEarlierCallers(callers portCallers, earlier map[uint16][]*v1alpha1.InboundPolicy) {
	for port, policies := range earlier {
		if port == inboundpolicy.OtherPorts {
			continue
		}
		if _, found := callers[port]; !found {
			callers[port] = nil
		}
		for _, old := range policies {
			for _, c := range p.stillWanted(old) {
				callers.add(port, c)
			}
		}
	}
}

func (p *planner) stillWanted(old *v1alpha1.InboundPolicy) []*candidate {
	return slices.DeleteFunc(p.listedBy(old), func(c *candidate) bool {
		return p.excludes(c.End) || p.excludedAccounts[c.AccountParty()]
	})
}

// warnOfPeersCallers names those that only a peer's policy lists. It does not say which Service they called, so
// to take them might let in the callers of one that leads only to the peer.
func (p *planner) warnOfPeersCallers(d *document, callers portCallers, ofPeers map[uint16][]*v1alpha1.InboundPolicy) {
	for _, port := range slices.Sorted(maps.Keys(ofPeers)) {
		for _, old := range ofPeers[port] {
			for _, c := range p.stillWanted(old) {
				if !callers.imply(port, c) {
					d.warn("Port %d refuses %s, which InboundPolicy %s lists for a workload behind the same Service or rule. Add it if it calls through that.",
						port, c.Label(d.Namespace), old.Name)
				}
			}
		}
	}
}

// listedBy returns a candidate for each account and single address in a policy.
func (p *planner) listedBy(old *v1alpha1.InboundPolicy) (all []*candidate) {
	basis := comment{text: fmt.Sprintf("was not seen, but is kept from InboundPolicy %s unless you exclude it", old.Name)}
	written := old.CreationTimestamp.Time
	for _, change := range old.ManagedFields {
		if change.Subresource == "" && change.Time != nil && change.Time.After(written) {
			written = change.Time.Time
		}
	}
	for _, list := range callerLists(listOf(inboundpolicy.New(old))) {
		for _, account := range list.Accounts {
			party := edges.Party{Namespace: account.Namespace, Kind: edges.KindAccount, Name: account.Name}
			all = append(all, &candidate{End: edges.End{Party: party, Account: account.Name}, secured: true, served: true, basis: basis})
		}
		for _, text := range list.Networks {
			if network, err := netip.ParsePrefix(text); err == nil && network.IsSingleIP() {
				address := network.Addr()
				holder, current := p.graph.Inventory.WhoHad(address, written)
				end := edges.End{Party: holder, Addresses: []netip.Addr{address}}
				all = append(all, &candidate{End: end, served: true, sources: map[netip.Addr]bool{address: current}, basis: basis})
			}
		}
	}
	return all
}

// keepAdditions takes the namespaces and networks that a person has added to an earlier policy, if they may call now.
func (l *allowList) keepAdditions(old *v1alpha1.InboundPolicy) {
	current := l.inForce.Allow()
	for _, namespace := range old.Spec.Allow.Namespaces {
		if current == nil || slices.Contains(current.Namespaces, string(namespace)) {
			l.Namespaces = sorted.Set(append(l.Namespaces, namespace))
			l.note("Keeps the namespace %s from InboundPolicy %s.", namespace, old.Name)
		}
	}
	for _, text := range old.Spec.Allow.CIDRs {
		if network, err := netip.ParsePrefix(text); err == nil && !network.IsSingleIP() && (current == nil || slices.Contains(current.Networks, text)) {
			l.CIDRs, l.unmeshed = sorted.Set(append(l.CIDRs, text)), !l.inForce.Strict
			l.note("Keeps the network %s from InboundPolicy %s.", text, old.Name)
		}
	}
}
