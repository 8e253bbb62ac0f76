package outbound

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/list"
	"github.com/weirmesh/weir/dataplane/internal/route"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/netpoll"
)

const (
	// maxSubscriptions bounds the addresses that a sidecar follows.
	maxSubscriptions = 4096
	// connectionsPerSubscription lowers that where memory is short. An address
	// costs about 6 KB, and several times that while it is being scraped.
	connectionsPerSubscription = 5
	// subscriptionIdle is how long an address at which nothing is known to be, or
	// an outside host, is followed after its last use. The others stay until their room is needed.
	subscriptionIdle = 5 * time.Minute
)

// addressState is what the controller has said of an address. Of those that
// are settled, a table that is full gives up the lowest first.
//
//	unknown ─▶ unclaimed ─ a dial is accepted ─▶ confirming ─▶ confirmed
//
// Any update can also lead from any state to unknown, unclaimed, unmeshed or routed.
type addressState uint8

const (
	unknown    addressState = iota // no answer yet, or [endpoints.Reserved]
	unclaimed                      // a new meshed pod, another host or nothing may be there
	confirming                     // something is, and the controller has been asked what
	confirmed                      // it is another host
	unmeshed
	routed
)

func (s addressState) settled() bool { return s >= confirmed }

// subscription is an address that the pod has called.
type subscription struct {
	route.Destination
	state   addressState
	outside bool // of the mesh's networks
	direct  bool // the application has connections to it that did not enter the sidecar
	node    list.Node[subscription]
	expiry  *netpoll.Timer
	used    time.Duration
	waiters list.List[waiter] // none while it is settled
	routing
}

// settled reports that callers need not wait for the controller.
func (sub *subscription) settled() bool { return sub.state.settled() && !sub.lacksRules }

// optional reports that callers can do without the controller's word.
func (sub *subscription) optional() bool { return sub.outside && !sub.lacksRules }

// dispensable reports that nothing is lost with the subscription, while there is no controller either.
func (sub *subscription) dispensable() bool {
	return !sub.state.settled() || sub.outside && sub.state != routed
}

func (sub *subscription) stateAfter(u *endpoints.Update) addressState {
	switch {
	case u.Service != nil:
		return routed
	case u.Doubt == endpoints.NoDoubt:
		return unmeshed
	case u.Doubt == endpoints.Reserved:
		return unknown
	// Each new stream confirms again, which counts only for a host that was seen to be there.
	case u.Doubt == endpoints.Confirmed && (sub.state == confirmed || sub.state == confirming && sub.waiters.Len() > 0):
		return confirmed
	}
	return unclaimed
}

// subscribe returns nil if there is no room.
func (out *Outbound) subscribe(address netip.AddrPort) *subscription {
	w := out.dispatcher.First()
	if len(out.subscriptions) >= min(maxSubscriptions, w.Limits.MaxConnections/connectionsPerSubscription) {
		victim := out.leastNeeded()
		if victim == nil {
			return nil
		}
		out.drop(victim)
	}
	sub := &subscription{Destination: route.Destination{Address: address}, outside: !out.networks.Contain(address), used: w.Loop.Now()}
	sub.expiry = w.Loop.NewTimer(func() { out.expire(sub) })
	out.scheduleExpiry(sub)
	out.subscriptions[address] = sub
	out.directory.Subscribe(address)
	return sub
}

// leastNeeded returns the least recently used of the dispensable subscriptions, or else
// of those in the lowest state, or nil if none can go. A dispensable one that has tunnels goes
// after the others, since news of its address would end them. An answer is kept while there
// is no controller to give it again.
func (out *Outbound) leastNeeded() *subscription {
	var tunnelled, least *subscription
	for sub := out.byUse.Front(); sub != nil; sub = sub.node.Next() {
		switch {
		case sub.waiters.Len() > 0, sub.state == routed && sub.InUse():
		case sub.dispensable() && !sub.InUse():
			return sub
		case sub.dispensable():
			tunnelled = cmp.Or(tunnelled, sub)
		case !out.noController.Load() && (least == nil || sub.state < least.state):
			least = sub
		}
	}
	return cmp.Or(tunnelled, least)
}

func (out *Outbound) fullTableCause() fault.Cause {
	if out.noController.Load() {
		return fault.Unverified
	}
	return fault.OutOfResources
}

func (out *Outbound) touch(sub *subscription) {
	sub.used = out.dispatcher.First().Loop.Now()
	sub.node.Remove()
	out.byUse.PushBack(&sub.node, sub)
}

func (out *Outbound) scheduleExpiry(sub *subscription) {
	if sub.dispensable() {
		sub.expiry.Set(sub.used + subscriptionIdle)
	} else {
		sub.expiry.Stop()
	}
}

// expire finds no waiters on what it drops, since they wait for far less than subscriptionIdle.
func (out *Outbound) expire(sub *subscription) {
	if sub.outside && sub.InUse() { // news of the address would end its tunnels
		out.touch(sub)
	}
	if out.dispatcher.First().Loop.Now() < sub.used+subscriptionIdle {
		out.scheduleExpiry(sub)
	} else {
		out.drop(sub)
	}
}

func (out *Outbound) drop(sub *subscription) {
	sub.expiry.Stop()
	sub.node.Remove()
	delete(out.subscriptions, sub.Address)
	out.dispatcher.Remove(&sub.Destination)
	out.followRoutes(sub, nil)
	out.directory.Unsubscribe(sub.Address)
}
