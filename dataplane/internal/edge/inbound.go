package edge

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/endpoints"
)

// MaxPortsOfCaller keeps a port scan from filling a list.
const MaxPortsOfCaller = 64

// Caller is who has opened an inbound connection.
type Caller struct {
	// Account is nil unless it has been proved.
	Account  *endpoints.Account
	Workload endpoints.Workload
	Address  netip.Addr
}

// callerKey has an account and a workload, or else an address.
type callerKey struct {
	account  endpoints.Account
	workload endpoints.Workload
	address  netip.Addr
	port     uint16
}

// compare keeps one caller's ports together.
func (k callerKey) compare(other callerKey) int {
	return cmp.Or(
		strings.Compare(k.account.Namespace, other.account.Namespace), strings.Compare(k.account.Name, other.account.Name),
		strings.Compare(k.workload.Name, other.workload.Name), strings.Compare(k.workload.Kind, other.workload.Kind),
		k.address.Compare(other.address), cmp.Compare(k.port, other.port),
	)
}

// callerCounts is under the table's mutex, but for what is atomic.
type callerCounts struct {
	usage
	denied, failed, audited atomic.Uint64
	lastAudited             atomic.Int64  // a [time.Duration]
	openWouldRefuse         atomic.Int32  // the open connections that the audit list would refuse
	protocols               atomic.Uint32 // a bit for each [message.Protocol]
	address                 netip.Addr    // the latest
	denials                 denials
}

// Denial counts refusals for one cause.
type Denial struct {
	Cause fault.Cause
	Count uint64

	policy string // behind the last
	last   time.Duration
}

// denials has at most one for each cause.
type denials []Denial

func (all *denials) add(d Denial) {
	i := slices.IndexFunc(*all, func(known Denial) bool { return known.Cause == d.Cause })
	if i < 0 {
		*all = append(*all, d)
		return
	}
	known := &(*all)[i]
	known.Count += d.Count
	known.policy, known.last = d.policy, max(known.last, d.last)
}

// callers is the edges and the series of meshed callers, or of unmeshed ones.
type callers struct {
	lru[callerKey, callerCounts]
	seriesSet
	secured bool // they are the meshed ones
}

type callerEntry = entry[callerKey, callerCounts]

// overPortLimit reports an edge that is not listed, and whose caller has all that it may.
func (cs *callers) overPortLimit(key callerKey) bool {
	if _, listed := cs.find(key); listed {
		return false
	}
	key.port = 0
	first, _ := cs.find(key)
	key.port = math.MaxUint16
	end, found := cs.find(key)
	if found {
		end++
	}
	return end-first >= MaxPortsOfCaller
}

func (cs *callers) holdEdge(key callerKey, now time.Duration) *callerEntry {
	e, evicted := cs.hold(key, now)
	if evicted != nil {
		rest := &cs.unlisted.counts
		rest.add(&evicted.counts.usage)
		for _, d := range evicted.counts.denials {
			rest.denials.add(d)
		}
	}
	return e
}
