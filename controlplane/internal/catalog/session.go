package catalog

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

const (
	// MaxSubscriptions is the limit for one session: twice what a sidecar
	// holds, which leaves later sidecars room to grow.
	MaxSubscriptions = 8192
	// maxPending limits the changes kept for a session that is behind, over all
	// its subscriptions. Past it a subscription gets a snapshot, which is shared.
	maxPending = 1024
)

// errTooManySubscriptions is returned past [MaxSubscriptions].
var errTooManySubscriptions = fmt.Errorf("a stream may have at most %d subscriptions", MaxSubscriptions)

// Caller is the pod of a sidecar, as its token describes it.
type Caller struct {
	Pod                types.NamespacedName
	UID, Account, Node string
}

// Session is one sidecar's subscriptions and rules. It is safe for concurrent use.
type Session struct {
	catalog *Catalog
	caller  Caller
	news    chan time.Time

	// Guarded by the catalog's lock.
	followsRoutes bool
	locality      backends.Locality
	subscriptions map[uint64]*subscription // nil once closed
	changed       []*subscription
	pending       int
	inbound       *discoveryv1.Inbound // as last taken
	inboundStale  bool
	networks      *discoveryv1.Networks // as last taken
	unserved      *int                  // how many of their changes it has taken, or nil before the snapshot
}

// Open starts a session for a sidecar. It must be closed.
func (c *Catalog) Open(caller Caller) *Session {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &Session{
		catalog:       c,
		caller:        caller,
		news:          make(chan time.Time, 1),
		subscriptions: map[uint64]*subscription{},
	}
	c.sessionsByPod[caller.Pod] = append(c.sessionsByPod[caller.Pod], s)
	s.relocate()
	c.reviewInbound(caller.Pod)
	return s
}

// relocate follows a change of the caller's node or pod.
func (s *Session) relocate() {
	s.locality = backends.Locality{Node: s.caller.Node}
	if node := s.catalog.node(s.caller.Node); node != nil {
		s.locality.Zone = node.Zone
	}
	if pod := s.catalog.pod(s.caller.Pod, s.caller.UID); pod != nil {
		s.locality.IPs = pod.IPs
	}
	for _, sub := range s.subscriptions {
		sub.follow(nil)
	}
}

// Subscriptions returns how many there are, over all sessions.
func (c *Catalog) Subscriptions() (n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, sessions := range c.sessionsByPod {
		for _, s := range sessions {
			n += len(s.subscriptions)
		}
	}
	return n
}

// Close ends all subscriptions. Later calls on the session do nothing.
func (s *Session) Close() {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	for id := range s.subscriptions {
		s.end(id)
	}
	s.subscriptions = nil
	sessions, pod := s.catalog.sessionsByPod, s.caller.Pod
	sessions[pod] = slices.DeleteFunc(sessions[pod], func(other *Session) bool { return other == s })
	if len(sessions[pod]) == 0 {
		delete(sessions, pod)
	}
}

// Subscribe starts a subscription, in place of any with the same id. An
// address that is not valid is no service.
func (s *Session) Subscribe(id uint64, addr netip.AddrPort) error {
	return s.subscribe(id, host{ip: addr.Addr()}, addr.Port(), (*subscription).needSnapshot)
}

// SubscribeByName is Subscribe for a port of a Service, as at its first cluster IP.
func (s *Session) SubscribeByName(id uint64, service types.NamespacedName, port uint16) error {
	if max(len(service.Namespace), len(service.Name)) > validation.DNS1123LabelMaxLength {
		service = types.NamespacedName{} // no Service has either name, and this one takes no memory
	}
	return s.subscribe(id, host{byName: true, service: service}, port, (*subscription).needSnapshot)
}

// Confirm is Subscribe for an address at which something has accepted a
// connection. If no pod claims it, the answer waits for those that are starting.
func (s *Session) Confirm(id uint64, addr netip.AddrPort) error {
	return s.subscribe(id, host{ip: addr.Addr()}, addr.Port(), s.catalog.confirm)
}

func (s *Session) subscribe(id uint64, at host, port uint16, answer func(*subscription)) error {
	c := s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.subscriptions == nil {
		return nil
	}
	s.end(id)
	if len(s.subscriptions) == MaxSubscriptions {
		return errTooManySubscriptions
	}
	t := c.topics[at][port]
	if t == nil {
		t = &topic{host: at, port: port, subscribers: map[*subscription]struct{}{}}
		if c.topics[at] == nil {
			c.topics[at] = map[uint16]*topic{}
		}
		c.topics[at][port] = t
		c.resolve(t)
	}
	sub := &subscription{id: id, session: s, topic: t}
	s.subscriptions[id] = sub
	t.subscribers[sub] = struct{}{}
	answer(sub)
	return nil
}

// Unsubscribe ends a subscription, if there is one with that id.
func (s *Session) Unsubscribe(id uint64) {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	s.end(id)
}

func (s *Session) end(id uint64) {
	sub := s.subscriptions[id]
	if sub == nil {
		return
	}
	sub.dropPending()
	s.catalog.endConfirmation(sub)
	delete(s.subscriptions, id)
	s.unlist(sub)
	t := sub.topic
	delete(t.subscribers, sub)
	if len(t.subscribers) == 0 {
		ports := s.catalog.topics[t.host]
		delete(ports, t.port)
		if len(ports) == 0 {
			delete(s.catalog.topics, t.host)
		}
	}
}

func (s *Session) unlist(sub *subscription) {
	if sub.place == 0 {
		return
	}
	last := len(s.changed) - 1
	s.changed[last].place = sub.place
	s.changed[sub.place-1], s.changed[last] = s.changed[last], nil
	s.changed = s.changed[:last]
}

// News receives a value when one of the session's Take methods may have
// something to return. The value is the time of the oldest such change.
func (s *Session) News() <-chan time.Time { return s.news }

func (s *Session) signal() {
	select {
	case s.news <- time.Now():
	default:
	}
}

// Take returns one update for each subscription that has changed since the
// last call. What the updates point to is shared and must not be modified.
func (s *Session) Take() []*discoveryv1.Update {
	s.catalog.mu.Lock()
	defer s.catalog.mu.Unlock()
	updates := make([]*discoveryv1.Update, 0, len(s.changed))
	for _, sub := range s.changed {
		sub.place = 0
		if sub.stale || sub.pending.size() > 0 || sub.routesChanged() {
			updates = append(updates, sub.take())
		}
	}
	s.changed = nil
	return updates
}

type subscription struct {
	id      uint64
	session *Session
	topic   *topic

	confirmed bool           // that no starting pod has the unclaimed address
	stale     bool           // the sidecar needs a snapshot
	group     backends.Group // of the last snapshot
	pending   backlog        // since the last update
	place     int            // index+1 in the session's changed, or zero

	routesDigest []byte // in the last update
}

func (s *subscription) needSnapshot() {
	s.stale = true
	s.dropPending()
	s.signal()
}

func (s *subscription) dropPending() {
	s.session.pending -= s.pending.size()
	s.pending = backlog{}
}

func (s *subscription) signal() {
	if s.place == 0 {
		s.session.changed = append(s.session.changed, s)
		s.place = len(s.session.changed)
	}
	s.session.signal()
}

// follow notes what a change of the set or of the locality means to this sidecar.
func (s *subscription) follow(changes map[backends.Group]*change) {
	if s.stale || s.topic.set == nil {
		return
	}
	next := changes[s.group]
	if s.topic.set.Choose(s.session.locality) != s.group || s.session.pending+next.size() > maxPending {
		s.needSnapshot()
	} else if next != nil {
		before := s.pending.size()
		s.pending.add(next)
		s.session.pending += s.pending.size() - before
		s.signal()
	}
}

func (s *subscription) take() *discoveryv1.Update {
	update := &discoveryv1.Update{SubscriptionId: s.id, Service: s.topic.description, Snapshot: s.stale, Doubt: s.topic.doubt, UnmeshedPod: s.topic.unmeshedPod}
	if s.confirmed {
		update.Doubt = confirmed
	}
	if s.stale {
		if s.topic.set != nil {
			s.group = s.topic.set.Choose(s.session.locality)
		}
		update.Added = s.topic.snapshot(s.group)
	} else {
		update.Added, update.Removed = s.pending.encode()
	}
	s.takeRoutes(update)
	s.stale = false
	s.dropPending()
	return update
}
