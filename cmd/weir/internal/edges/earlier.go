package edges

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// This file reads the policies of earlier runs as evidence, since sidecars forget their callers when they restart.

func isOurs(policy *v1alpha1.InboundPolicy) bool {
	return policy.Labels[writtenByLabel] == writtenBy && policy.Spec.Allow != nil
}

// earlier returns those that select a workload's pods, under each port that they name or else under OtherPorts.
func (p *planner) earlier(workload Party) map[uint16][]*v1alpha1.InboundPolicy {
	byPort := map[uint16][]*v1alpha1.InboundPolicy{}
	for _, pod := range p.meshedPods(workload) {
		for port, rule := range p.inForce.InForce(pod, p.setting.ChartStrict) {
			for _, policy := range rule.Policies {
				old := p.present(policy.Namespace, policy.Name)
				if isOurs(old) && (port == inboundpolicy.OtherPorts || len(old.Spec.Ports) > 0) && !slices.Contains(byPort[port], old) {
					byPort[port] = append(byPort[port], old)
				}
			}
		}
	}
	return byPort
}

// ofPeers returns the earlier policies of a workload's peers, under its own ports.
func (p *planner) ofPeers(peers map[uint16][]target) map[uint16][]*v1alpha1.InboundPolicy {
	byPort := map[uint16][]*v1alpha1.InboundPolicy{}
	for port, others := range peers {
		for _, peer := range others {
			for _, old := range p.earlier(peer.Party)[peer.port] {
				if !slices.Contains(byPort[port], old) {
					byPort[port] = append(byPort[port], old)
				}
			}
		}
	}
	return byPort
}

// recall adds the callers that earlier policies list.
func (p *planner) recall(callers portCallers, earlier map[uint16][]*v1alpha1.InboundPolicy) {
	for port, policies := range earlier {
		if port == inboundpolicy.OtherPorts {
			continue
		}
		if _, found := callers[port]; !found {
			callers[port] = nil
		}
		for _, old := range policies {
			for _, e := range p.stillWanted(old) {
				callers.add(port, e)
			}
		}
	}
}

func (p *planner) stillWanted(old *v1alpha1.InboundPolicy) []*Edge {
	return slices.DeleteFunc(p.listedBy(old), func(e *Edge) bool {
		return slices.ContainsFunc(p.graph.filter.Exclude, e.comesFrom) || p.excludedAccounts[e.account()]
	})
}

// warnOfPeersCallers names those that only a peer's policy lists. It does not say which Service they called, so
// to take them might let in the callers of one that leads only to the peer.
func (p *planner) warnOfPeersCallers(d *document, callers portCallers, ofPeers map[uint16][]*v1alpha1.InboundPolicy) {
	for _, port := range slices.Sorted(maps.Keys(ofPeers)) {
		for _, old := range ofPeers[port] {
			for _, e := range p.stillWanted(old) {
				if !slices.ContainsFunc(callers[port], func(known *Edge) bool { return known.implies(e) }) {
					d.warn("Port %d refuses %s, which InboundPolicy %s lists for a workload behind the same Service or rule. Add it if it calls through that.",
						port, e.From.label(d.Namespace), old.Name)
				}
			}
		}
	}
}

// listedBy returns an edge, with no end, for each account and single address in a policy.
func (p *planner) listedBy(old *v1alpha1.InboundPolicy) (all []*Edge) {
	basis := comment{text: fmt.Sprintf("was not seen, but is kept from InboundPolicy %s unless you exclude it", old.Name)}
	written := old.CreationTimestamp.Time
	for _, change := range old.ManagedFields {
		if change.Subresource == "" && change.Time != nil {
			written = later(written, change.Time.Time)
		}
	}
	for _, list := range callerLists(listOf(inboundpolicy.New(old))) {
		for _, account := range list.Accounts {
			all = append(all, &Edge{From: Party{account.Namespace, kindAccount, account.Name}, Account: account.Name, Secured: true, served: true, basis: basis})
		}
		for _, text := range list.Networks {
			if network, err := netip.ParsePrefix(text); err == nil && network.IsSingleIP() {
				address := network.Addr()
				holder, current := p.graph.evidence.Inventory.whoHad(address, written)
				all = append(all, &Edge{From: holder, Addresses: []netip.Addr{address}, served: true, sources: map[netip.Addr]bool{address: current}, basis: basis})
			}
		}
	}
	return all
}

// resolveExclusions finds the accounts of excluded callers, which are all that an earlier policy knows of them.
// It fails if one names nothing, since the caller that was meant would be allowed.
func (p *planner) resolveExclusions() error {
	if len(p.graph.filter.Exclude) == 0 {
		return nil
	}
	known := p.graph.known()
	for _, o := range p.setting.Owners {
		known = append(known, &Edge{From: Party{o.Metadata.Namespace, o.Kind, o.Metadata.Name}})
	}
	for i := range p.setting.Policies {
		if old := &p.setting.Policies[i]; isOurs(old) {
			known = append(known, p.listedBy(old)...)
		}
	}
	for _, name := range p.graph.filter.Exclude {
		if !anyInvolves(known, name) {
			return fmt.Errorf("--exclude %q names no workload, no end of an edge and no caller in an earlier policy: want a name that weir edges shows, or sa/NAME", name)
		}
		for _, e := range known {
			if e.Account != "" && e.comesFrom(name) {
				p.excludedAccounts[e.account()] = true
			}
		}
	}
	return nil
}

// keepAdditions takes the namespaces and networks that a person has added to an earlier policy, if they may call now.
func (l *allowList) keepAdditions(old *v1alpha1.InboundPolicy) {
	current := l.inForce.Allow()
	for _, namespace := range old.Spec.Allow.Namespaces {
		if current == nil || slices.Contains(current.Namespaces, string(namespace)) {
			l.Namespaces = sortedSet(append(l.Namespaces, namespace))
			l.note("Keeps the namespace %s from InboundPolicy %s.", namespace, old.Name)
		}
	}
	for _, text := range old.Spec.Allow.CIDRs {
		if network, err := netip.ParsePrefix(text); err == nil && !network.IsSingleIP() && (current == nil || slices.Contains(current.Networks, text)) {
			l.CIDRs, l.unmeshed = sortedSet(append(l.CIDRs, text)), !l.inForce.Strict
			l.note("Keeps the network %s from InboundPolicy %s.", text, old.Name)
		}
	}
}
