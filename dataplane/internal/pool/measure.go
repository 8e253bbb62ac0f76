package pool

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/stats"
	"github.com/weirmesh/weir/internal/debugapi"
)

// recentReplies is enough that a run of them, all slow, is no chance even where a third of all requests are slow.
const recentReplies = 16

// measurements are for people, who need to see a slow endpoint that the balancer avoids. No decision depends on them.
type measurements struct {
	all stats.Histogram
	// recent is a ring of those that were sent last, in that order. In the order that they end, the
	// slow ones would come in a run whenever the balancer has steered the quick ones away.
	recent [recentReplies]measurement
	added  uint64 // to the ring, ever
}

type measurement struct{ sentAt, latency time.Duration }

// measure counts an attempt at most once, though it may be given up and then be answered.
func (t *Ticket) measure(sentAt, latency time.Duration) {
	if t.measured {
		return
	}
	t.measured = true
	if t.host.measurements == nil {
		t.host.measurements = new(measurements)
	}
	t.host.measurements.add(measurement{sentAt, latency})
}

func (m *measurements) at(i uint64) *measurement { return &m.recent[i%recentReplies] }

func (m *measurements) oldest() uint64 { return m.added - min(m.added, recentReplies) }

func (m *measurements) add(next measurement) {
	m.all.Observe(next.latency)
	if m.added >= recentReplies && next.sentAt < m.at(m.oldest()).sentAt {
		return
	}
	i := m.added
	m.added++
	for ; i > m.oldest() && m.at(i-1).sentAt > next.sentAt; i-- {
		*m.at(i) = *m.at(i - 1)
	}
	*m.at(i) = next
}

// isNews reports whether a wait that was cut short says anything: a brief one does not show that a slow endpoint has recovered. m may be nil.
func (m *measurements) isNews(waited time.Duration) bool {
	return m == nil || waited >= m.at(m.added-1).latency*9/10
}

// describe returns nil if m is.
func (m *measurements) describe(now time.Duration) *debugapi.Measured {
	if m == nil {
		return nil
	}
	d := &debugapi.Measured{Seconds: m.all.Seconds}
	for i, n := range m.all.Buckets {
		d.Count += n
		if n > 0 && i < len(stats.Bounds) {
			d.Buckets = append(d.Buckets, debugapi.Bucket{UpTo: stats.Bounds[i].Seconds(), Count: n})
		} else if n > 0 {
			d.Buckets = append(d.Buckets, debugapi.Bucket{Count: n})
		}
	}
	for i := m.oldest(); i < m.added; i++ {
		d.Recent = append(d.Recent, debugapi.Reply{Age: max(now-m.at(i).sentAt, 0).Seconds(), Latency: m.at(i).latency.Seconds()})
	}
	return d
}

// Measured has an entry for each endpoint at a port that has been measured.
func (pl *Pool) Measured(now time.Duration, port uint16) (all []debugapi.Port) {
	pl.mu.Lock()
	defer pl.unlock()
	for _, h := range pl.hosts {
		if h.endpoint.Address.Port() == port && h.measurements != nil {
			all = append(all, debugapi.Port{Port: port, Measured: *h.measurements.describe(now)})
		}
	}
	return all
}
