// Package stats holds what one loop counts about one service. Counting is
// plain addition in the loop's own memory; a scrape asks each loop for a copy.
package stats

import (
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/grpc"
)

// Counter names a simple count.
type Counter uint8

// The counters.
const (
	Dials           Counter = iota
	Reuses                  // requests sent on a connection that was already open
	Retries                 // attempts after the first
	RetriesDenied           // by the budget
	DrainsCompleted         // abandoned requests that ended by themselves
	DrainsGivenUp
	CopiesDropped // of mirrored requests, before they were sent
	Fallbacks     // requests and tunnels left to kube-proxy for want of a controller
	Tunnels
	TunnelBytesSent
	TunnelBytesReceived
	Secured // connections that had TLS, of their own or as streams between sidecars
	Handshakes
	PlaintextCallers     // inbound connections that were admitted without it
	PlaintextConnections // outbound connections that were established without it
	Audited              // inbound connections that only audit mode let in
	AuditedRequests      // inbound requests that only audit mode let in
	Counters             // the number of counters
)

// StatusClasses label a [ByClass]. "none" is a request whose caller got no reply.
var StatusClasses = [...]string{"none", "1xx", "2xx", "3xx", "4xx", "5xx"}

// ClassOf is the index in [StatusClasses] of the status that a caller got, or of zero.
func ClassOf(status int) int { return min(status/100, len(StatusClasses)-1) }

// ByClass counts requests by the class of their status.
type ByClass [len(StatusClasses)]uint64

// Count takes the status that a request's caller got, or zero.
func (c *ByClass) Count(status int) { c[ClassOf(status)]++ }

// Traffic is one loop's counts for one service.
type Traffic struct {
	Counts    [Counters]uint64
	Requests  ByClass
	GRPC      [grpc.Statuses]uint64 // calls, by the status that their caller got
	Errors    [fault.Count]uint64
	Latency   Histogram // from the request's head to the reply's
	QueueWait Histogram // of requests that had to wait
}

// Add adds another loop's counts.
func (s *Traffic) Add(other *Traffic) {
	addAll(s.Counts[:], other.Counts[:])
	addAll(s.Requests[:], other.Requests[:])
	addAll(s.GRPC[:], other.GRPC[:])
	addAll(s.Errors[:], other.Errors[:])
	s.Latency.Add(&other.Latency)
	s.QueueWait.Add(&other.QueueWait)
}

func addAll(to, from []uint64) {
	for i, n := range from {
		to[i] += n
	}
}

// Requests is one loop's counts for a part of a service's requests.
type Requests struct {
	ByClass ByClass
	Latency Histogram
}

// Count takes a status as [ByClass.Count] does.
func (r *Requests) Count(status int, latency time.Duration) {
	r.ByClass.Count(status)
	r.Latency.Observe(latency)
}

// Add adds another loop's counts.
func (r *Requests) Add(other *Requests) {
	addAll(r.ByClass[:], other.ByClass[:])
	r.Latency.Add(&other.Latency)
}

// Bounds are the upper bounds of a [Histogram]'s buckets.
var Bounds = [...]time.Duration{
	500 * time.Microsecond, time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond,
	10 * time.Millisecond, 25 * time.Millisecond, 50 * time.Millisecond,
	100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Histogram counts durations.
type Histogram struct {
	// Buckets are not cumulative. The last is for what passes every bound.
	Buckets [len(Bounds) + 1]uint64
	Seconds float64
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	i := 0
	for i < len(Bounds) && d > Bounds[i] {
		i++
	}
	h.Buckets[i]++
	h.Seconds += d.Seconds()
}

// Add adds another's counts.
func (h *Histogram) Add(other *Histogram) {
	addAll(h.Buckets[:], other.Buckets[:])
	h.Seconds += other.Seconds
}
