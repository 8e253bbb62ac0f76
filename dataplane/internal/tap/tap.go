// Package tap carries news of exchanges from the loops to whoever is watching: taps and the
// access log. With nobody watching it costs two atomic loads, and it drops events rather than
// hold up a loop.
package tap

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/weirmesh/weir/internal/debugapi"
)

const (
	maxTaps   = 8
	queueSize = 1024 // events, for each tap
)

// Hub is a proxy's taps. The zero value has none. Any goroutine may use it.
type Hub struct {
	mu   sync.Mutex
	taps atomic.Pointer[[]*Tap] // nil if there are none
	log  atomic.Pointer[AccessLog]
}

// Tap is one watcher.
type Tap struct {
	// Events is never closed.
	Events  <-chan debugapi.Event
	events  chan debugapi.Event
	hub     *Hub
	filter  debugapi.Filter
	dropped atomic.Uint64
}

// ErrTooMany refuses a ninth tap.
var ErrTooMany = errors.New("this proxy has too many taps open")

// Open starts to watch, until [Tap.Close].
func (h *Hub) Open(filter debugapi.Filter) (*Tap, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	taps := h.current()
	if len(taps) >= maxTaps {
		return nil, ErrTooMany
	}
	events := make(chan debugapi.Event, queueSize)
	t := &Tap{Events: events, events: events, hub: h, filter: filter}
	taps = append(slices.Clone(taps), t)
	h.taps.Store(&taps)
	return t, nil
}

// Close stops watching.
func (t *Tap) Close() {
	h := t.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	if taps := slices.DeleteFunc(slices.Clone(h.current()), func(other *Tap) bool { return other == t }); len(taps) > 0 {
		h.taps.Store(&taps)
	} else {
		h.taps.Store(nil)
	}
}

func (h *Hub) current() []*Tap {
	if taps := h.taps.Load(); taps != nil {
		return *taps
	}
	return nil
}

// Watched reports whether events are worth making.
func (h *Hub) Watched() bool { return h.taps.Load() != nil || h.log.Load() != nil }

// Publish never blocks.
func (h *Hub) Publish(e *debugapi.Event) {
	if l := h.log.Load(); l != nil {
		l.add(e)
	}
	for _, t := range h.current() {
		if !t.filter.Matches(e) {
			continue
		}
		e.Dropped = t.dropped.Swap(0)
		select {
		case t.events <- *e:
		default:
			t.dropped.Add(e.Dropped + 1)
		}
	}
}
