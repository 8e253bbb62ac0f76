package catalog

import (
	"net/netip"
	"slices"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

const (
	noDoubt   = discoveryv1.Doubt_DOUBT_UNSPECIFIED
	reserved  = discoveryv1.Doubt_DOUBT_RESERVED
	unclaimed = discoveryv1.Doubt_DOUBT_UNCLAIMED
	confirmed = discoveryv1.Doubt_DOUBT_CONFIRMED
)

const (
	// reportLag is how long a confirmation waits for a starting pod. A sidecar accepts
	// no connection until some replica has its pod's IP, so the news has only to reach
	// this one. The wait must end, or a pod that pulls an image would keep every
	// caller from a database.
	reportLag = 3 * time.Second
	// stuckAfter is when a starting pod no longer delays confirmations.
	stuckAfter = 2 * time.Minute
)

// doubt says why an address that leads to no service may be a meshed pod's all
// the same. owner is the pod that reports its IP, or nil.
func (c *Catalog) doubt(addr netip.AddrPort, owner *backends.Pod) discoveryv1.Doubt {
	ip, nodes := addr.Addr(), c.nodesByIP.find(addr.Addr())
	listener, _ := c.findHostPort(addr)
	switch {
	case owner != nil && owner.Terminating: // its IP is given out again before it is seen to have ended
		return unclaimed
	case owner != nil, listener != nil:
		return noDoubt
	case len(nodes) > 0 && endpoints.DefaultNodePorts.Contains(addr.Port()) && len(c.servicesByNodePort.find(addr.Port())) == 0:
		return reserved
	case len(nodes) > 0 && c.networks.Reserved(ip): // a node's bridge, or a pod
		return unclaimed
	case len(nodes) > 0:
		return noDoubt
	case c.networks.Reserved(ip):
		return reserved
	case c.networks.AmongPods(ip):
		return unclaimed
	}
	return noDoubt
}

// mayBeMeshed is for a member of a hand-written slice whose IP no pod reports.
func (c *Catalog) mayBeMeshed(m *backends.Member) bool {
	_, starting := c.starting[m.UID]
	return starting || len(c.nodesByIP.find(m.IP)) == 0 && c.networks.Reserved(m.IP)
}

// rejoinHandWritten joins again the slices for which [Catalog.mayBeMeshed] now has another answer.
func (c *Catalog) rejoinHandWritten() {
	outdated := func(m backends.Member) bool { return len(c.podsAt(m.IP)) == 0 && m.Unverified != c.mayBeMeshed(&m) }
	for _, slice := range c.slices.all() {
		if !slice.OfPods && slices.ContainsFunc(slice.Members, outdated) {
			c.setSlice(slice.Name, slice)
		}
	}
}

// confirmation is an answer that waits for starting pods.
type confirmation struct {
	asked time.Time
	timer *time.Timer
}

// confirm gives a new subscription its first answer, once that can say that
// what has accepted a connection at its address is no meshed pod.
func (c *Catalog) confirm(sub *subscription) {
	now := time.Now()
	if sub.topic.doubt != unclaimed || !c.awaitsPods(now) {
		c.answerConfirmation(sub)
		return
	}
	c.confirmations[sub] = &confirmation{asked: now, timer: time.AfterFunc(reportLag, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.confirmations[sub] != nil {
			c.answerConfirmation(sub)
		}
	})}
}

// awaitsPods reports whether a pod that was starting at a time still is.
func (c *Catalog) awaitsPods(asked time.Time) bool {
	for _, since := range c.starting {
		if !since.After(asked) && asked.Sub(since) < stuckAfter {
			return true
		}
	}
	return false
}

func (c *Catalog) answerConfirmation(sub *subscription) {
	c.endConfirmation(sub)
	sub.confirmed = sub.topic.doubt == unclaimed
	sub.needSnapshot()
}

func (c *Catalog) endConfirmation(sub *subscription) {
	if waiting := c.confirmations[sub]; waiting != nil {
		waiting.timer.Stop()
		delete(c.confirmations, sub)
	}
}

// withdrawConfirmations is for an IP that a pod has taken or left.
func (c *Catalog) withdrawConfirmations(ip netip.Addr) {
	for _, t := range c.topics[host{ip: ip}] {
		if t.doubt == unclaimed {
			t.resend()
		}
	}
}

// replaceStarting follows a change of a pod whose IPs have been resolved. Either may be nil.
func (c *Catalog) replaceStarting(old, next *backends.Pod) {
	if old.Starting() && next.Starting() && old.UID == next.UID {
		return
	}
	if next.Starting() {
		c.starting[next.UID] = time.Now()
	}
	if old.Starting() {
		delete(c.starting, old.UID)
		for sub, waiting := range c.confirmations {
			if !c.awaitsPods(waiting.asked) {
				c.answerConfirmation(sub)
			}
		}
	}
}
