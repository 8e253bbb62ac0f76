package inbound

import (
	"cmp"
	"time"

	"github.com/weirmesh/weir/dataplane/internal/ratelimit"
	"github.com/weirmesh/weir/endpoints"
)

// ruleSet is the controller's rules, ready to be enforced. Any loop may use it.
type ruleSet struct {
	ports     map[uint16]*portRule
	others    *portRule
	protocols map[uint16]endpoints.Protocol

	// The tokens are by the policy that gave the limit, and pass from one set to the next.
	buckets map[string]*ratelimit.Bucket
	tables  map[string]*ratelimit.Table
}

// portRule is what holds on a port.
type portRule struct {
	endpoints.InboundRule
	allow, audit grants
	total        *ratelimit.Bucket
	perCaller    *ratelimit.Table
}

func (r *portRule) limitsRate() bool { return r.total != nil || r.perCaller != nil }

// newRuleSet takes over the tokens of old, which may be nil, so that no update refills a bucket.
func newRuleSet(from *endpoints.Inbound, old *ruleSet, now time.Duration) *ruleSet {
	if old == nil {
		old = new(ruleSet)
	}
	s := &ruleSet{
		ports: make(map[uint16]*portRule), protocols: from.Protocols,
		buckets: make(map[string]*ratelimit.Bucket), tables: make(map[string]*ratelimit.Table),
	}
	prepare := func(rule endpoints.InboundRule) *portRule {
		return &portRule{
			InboundRule: rule, allow: grants{list: rule.Allow}, audit: grants{list: rule.Audit},
			total:     tokens(rule.TotalRate, s.buckets, old.buckets, ratelimit.NewBucket, now),
			perCaller: tokens(rule.CallerRate, s.tables, old.tables, ratelimit.NewTable, now),
		}
	}
	s.others = prepare(from.Default)
	for port, rule := range from.Ports {
		s.ports[port] = prepare(rule)
	}
	return s
}

// limiter is a [ratelimit.Bucket] or a [ratelimit.Table], by pointer.
type limiter interface {
	SetLimit(ratelimit.Limit, time.Duration)
}

// tokens finds a limit's in present, or puts them there from old or from create. They are nil if there is no limit.
func tokens[T limiter](rate endpoints.RateLimit, present, old map[string]T, create func(ratelimit.Limit) T, now time.Duration) (none T) {
	if rate.Requests <= 0 || rate.Per <= 0 {
		return none
	}
	if shared, found := present[rate.Policy]; found {
		return shared
	}
	limit := ratelimit.Limit{Requests: rate.Requests, Per: rate.Per, Burst: rate.Burst}
	kept, found := old[rate.Policy]
	if found {
		kept.SetLimit(limit, now)
	} else {
		kept = create(limit)
	}
	present[rate.Policy] = kept
	return kept
}

func (s *ruleSet) at(port uint16) *portRule {
	if rule, named := s.ports[port]; named {
		return rule
	}
	return s.others
}

// ratePolicies names those that gave the limits, for logs.
func (r *portRule) ratePolicies() string {
	total, perCaller := r.TotalRate.Policy, r.CallerRate.Policy
	if total == "" || perCaller == "" || total == perCaller {
		return cmp.Or(total, perCaller)
	}
	return total + "," + perCaller
}
