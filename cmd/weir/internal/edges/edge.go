package edges

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/weirmesh/weir/internal/debugapi"
)

// Edge is the calls of one party to one port of another, summed over their pods.
type Edge struct {
	From Party `json:"from"`
	// Account is the caller's service account, in From's namespace. It is empty for a caller that came with no sidecar.
	Account string `json:"account,omitempty"`
	To      Party  `json:"to"`
	// Port is the pod's, unless To is a Service.
	Port    uint16 `json:"port"`
	Secured bool   `json:"secured"`
	// ToAccounts has the service accounts of the called pods, if their sidecars were read.
	ToAccounts []string `json:"toAccounts,omitempty"`
	// Addresses are where the called sidecars saw it come from. Of a meshed caller each knows only the latest.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	// SeenBy is the side whose counts these are. Only the callee knows of failures and denials.
	SeenBy    Side     `json:"seenBy"`
	Protocols []string `json:"protocols,omitempty"`

	Connections uint64    `json:"connections"`
	Open        int       `json:"open"`
	Requests    uint64    `json:"requests"`
	Failed      uint64    `json:"failed"`
	LastSeen    time.Time `json:"lastSeen"`
	Denials     []Denial  `json:"denials,omitempty"`
	// Audited counts the connections and requests that a list in audit mode would have refused.
	Audited     uint64    `json:"audited,omitempty"`
	LastAudited time.Time `json:"lastAudited,omitzero"`

	// Served says that something reached the application.
	Served bool `json:"-"`
	// Sources has those of an unmeshed caller's Addresses that were served, and whether it may still have each.
	Sources map[netip.Addr]bool `json:"-"`
}

// Side is an end of an edge.
type Side string

// The sides.
const (
	Caller Side = "caller"
	Callee Side = "callee"
)

// Denial counts an edge's refusals for one cause and policy.
type Denial = debugapi.Denial

func (e *Edge) use(u debugapi.Usage) {
	e.Connections += u.Connections
	e.Open += u.Open
	e.Requests += u.Requests
	e.LastSeen = later(e.LastSeen, u.LastSeen)
}

func (e *Edge) deny(d Denial) {
	e.LastSeen = later(e.LastSeen, d.Last)
	i, found := slices.BinarySearchFunc(e.Denials, d, func(a, b Denial) int {
		return cmp.Or(cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.Policy, b.Policy))
	})
	if !found {
		e.Denials = slices.Insert(e.Denials, i, d)
		return
	}
	e.Denials[i].Count += d.Count
	e.Denials[i].Last = later(e.Denials[i].Last, d.Last)
}

func (e *Edge) denied() (count uint64) {
	for _, d := range e.Denials {
		count += d.Count
	}
	return count
}

func (e *Edge) encryption() string {
	if e.Secured {
		return "mtls"
	}
	return "plaintext"
}

// Caller returns the calling end.
func (e *Edge) Caller() End { return End{e.From, e.Account, e.Addresses} }

// Target returns the called end.
func (e *Edge) Target() Target { return Target{e.To, e.Port} }

func (e *Edge) involves(p Pattern) bool { return e.Caller().NamedBy(p) || p.Matches(e.To) }

// compare keeps the callers of a port together.
func (e *Edge) compare(other *Edge) int {
	return cmp.Or(e.To.Compare(other.To), cmp.Compare(e.Port, other.Port), e.From.Compare(other.From),
		cmp.Compare(e.Account, other.Account), strings.Compare(e.encryption(), other.encryption()))
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
