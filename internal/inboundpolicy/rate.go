package inboundpolicy

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
)

// Rate is a rate limit with its defaults filled in.
type Rate struct {
	Requests, Burst int32
	Per             time.Duration
}

// newRate returns nil for no limit.
func newRate(from *v1alpha1.Rate) *Rate {
	if from == nil {
		return nil
	}
	per, err := time.ParseDuration(from.Per)
	if err != nil || per <= 0 { // it is absent, since the schema lets nothing else by
		per = time.Second
	}
	return &Rate{Requests: from.Requests, Burst: cmp.Or(from.Burst, from.Requests), Per: per}
}

// String is such as "100 per 1m, burst 20".
func (r *Rate) String() string {
	return fmt.Sprintf("%d per %s, burst %d", r.Requests, r.period(), r.Burst)
}

// MarshalJSON gives the fields as a policy has them.
func (r *Rate) MarshalJSON() ([]byte, error) {
	return json.Marshal(v1alpha1.Rate{Requests: r.Requests, Per: r.period(), Burst: r.Burst})
}

func (r *Rate) period() string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(r.Per.String())
}

// compare puts the lower rate first, and of equal ones the smaller burst.
func (r *Rate) compare(other *Rate) int {
	return cmp.Or(cmp.Compare(float64(r.Requests)*float64(other.Per), float64(other.Requests)*float64(r.Per)), cmp.Compare(r.Burst, other.Burst))
}

// lowestRate returns the policy that gives a port one of its limits, or none. If another has a smaller
// burst, that follows, or a quota for an hour would let a whole hour's requests past a limit for each second.
func lowestRate(pod *Pod, policies []*Policy, rate func(*Policy) *Rate) []*Policy {
	ranked := highest(policies, func(p *Policy) bool { return rate(p) != nil })
	lowest := tightest(pod, ranked, func(a, b *Policy) int { return rate(a).compare(rate(b)) })
	smallest := tightest(pod, ranked, func(a, b *Policy) int { return cmp.Compare(rate(a).Burst, rate(b).Burst) })
	if len(ranked) > 0 && rate(smallest[0]).Burst < rate(lowest[0]).Burst {
		return append(lowest, smallest...)
	}
	return lowest
}

func (p *Policy) totalRate() *Rate  { return p.total }
func (p *Policy) callerRate() *Rate { return p.perCaller }

// TotalRate is the limit for all callers together, or nil.
func (r *Rule) TotalRate() *Rate { return rateOf(r.TotalRateFrom, (*Policy).totalRate) }

// CallerRate is the limit for each caller, or nil.
func (r *Rule) CallerRate() *Rate { return rateOf(r.CallerRateFrom, (*Policy).callerRate) }

func rateOf(from []*Policy, rate func(*Policy) *Rate) *Rate {
	if len(from) == 0 {
		return nil
	}
	combined := *rate(from[0])
	combined.Burst = rate(from[len(from)-1]).Burst
	return &combined
}
