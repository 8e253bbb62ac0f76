package catalog

import (
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// change is a delta and its wire form, made once for all subscribers. It is immutable.
type change struct {
	delta          backends.Delta
	added, removed []*discoveryv1.Endpoint
}

func newChange(delta backends.Delta) *change {
	return &change{delta: delta, added: encodeAll(delta.Added), removed: encodeAll(delta.Removed)}
}

func encodeAll(all []endpoints.Endpoint) (wire []*discoveryv1.Endpoint) {
	for _, e := range all {
		wire = append(wire, encode(e))
	}
	return wire
}

// size is zero for nil.
func (c *change) size() int {
	if c == nil {
		return 0
	}
	return len(c.added) + len(c.removed)
}

// backlog is the sum of the changes that a subscriber has yet to hear. One that
// keeps up has only ever one, which it shares, so a push allocates nothing here.
type backlog struct {
	only *change
	sum  map[endpoints.Endpoint]bool // of several: true if added, false if removed
}

func (b *backlog) size() int { return b.only.size() + len(b.sum) }

func (b *backlog) add(next *change) {
	if b.size() == 0 {
		*b = backlog{only: next}
		return
	}
	if first := b.only; first != nil {
		*b = backlog{sum: map[endpoints.Endpoint]bool{}}
		b.merge(first.delta)
	}
	b.merge(next.delta)
}

// merge relies on the changes of one endpoint alternating, so that two cancel out.
func (b *backlog) merge(delta backends.Delta) {
	note := func(all []endpoints.Endpoint, added bool) {
		for _, e := range all {
			if _, undone := b.sum[e]; undone {
				delete(b.sum, e)
			} else {
				b.sum[e] = added
			}
		}
	}
	note(delta.Removed, false)
	note(delta.Added, true)
}

func (b *backlog) encode() (added, removed []*discoveryv1.Endpoint) {
	if b.only != nil {
		return b.only.added, b.only.removed
	}
	for e, isAdded := range b.sum {
		if isAdded {
			added = append(added, encode(e))
		} else {
			removed = append(removed, encode(e))
		}
	}
	return added, removed
}
