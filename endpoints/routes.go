package endpoints

import "time"

// MaxRules is the most rules that one port of a Service may have for one caller.
const MaxRules = 1000

// Routes is all the rules for one port of a Service, as one caller sees them. They are Gateway
// API's HTTPRoute and GRPCRoute rules in plain values, and must not be changed.
type Routes struct {
	// Rules are in the order that breaks ties: the oldest route's first, and a route's own as
	// it lists them. The proxy works out which match is the most specific. Each must pass [Rule.Check].
	Rules []Rule
	// OnlyGRPC says that they are all from GRPCRoutes, even if there are none, and so leave other requests alone.
	OnlyGRPC bool
}

// Rule says what is done with the requests that match it. One with neither a
// redirect nor a backend of positive weight answers them with 500.
type Rule struct {
	// Route names the route that it is from, such as "HTTPRoute shop/web". It is empty outside a cluster.
	Route string
	// Name is the rule's own, or else its index in the route.
	Name string
	// GRPC marks a GRPCRoute's rule, which matches only gRPC calls.
	GRPC bool
	// Matches are alternatives. With none, every request matches.
	Matches []Match
	// Filters apply in order, and before those of the backend.
	Filters  []Filter
	Backends []RuleBackend
	Timeouts RuleTimeouts
	Retry    *RuleRetry // optional
}

// Match takes a request that meets all of its conditions. A zero field sets none.
type Match struct {
	// Path is an HTTP rule's.
	Path TextMatch
	// Method is an HTTP rule's, such as "GET".
	Method string
	// Query is an HTTP rule's.
	Query []NamedMatch
	// GRPCService and GRPCMethod are a gRPC rule's.
	GRPCService, GRPCMethod TextMatch
	Headers                 []NamedMatch
}

// MatchType says how a text is compared.
type MatchType string

// The ways to compare, as Gateway API spells them.
const (
	MatchExact  MatchType = "Exact"
	MatchPrefix MatchType = "PathPrefix"        // whole segments, and only for a path
	MatchRegexp MatchType = "RegularExpression" // RE2, against the whole text
)

// TextMatch is a condition on a text. The zero value takes any.
type TextMatch struct {
	Type  MatchType
	Value string
}

// NamedMatch is a condition on a header or a query parameter, which must be there. Of
// several with one name in a [Match], only the first counts.
type NamedMatch struct {
	Name string
	TextMatch
}

// Filter is one step of a rule. Exactly one of its fields is set.
type Filter struct {
	RequestHeaders, ReplyHeaders *HeaderChanges
	Redirect                     *Redirect
	Rewrite                      *Rewrite
	Mirror                       *Mirror
}

// HeaderChanges names each header at most once.
type HeaderChanges struct {
	Set, Add []Header
	Remove   []string
}

// Header is one field of a head.
type Header struct{ Name, Value string }

// Redirect answers a request with its own URL, but for the parts that are set.
type Redirect struct {
	Status   int
	Scheme   string
	Hostname string
	Port     uint16
	Path     *PathChange
}

// Rewrite changes the parts of a request's URL that are set.
type Rewrite struct {
	Hostname string
	Path     *PathChange
}

// PathChange replaces a path, or with Prefix only the part that the rule's one [MatchPrefix] has matched.
type PathChange struct {
	Prefix bool
	Value  string
}

// Mirror copies Numerator in Denominator requests to a service, whose replies are dropped.
type Mirror struct {
	Service                ServiceID
	Numerator, Denominator int
}

// RuleBackend takes a share of a rule's requests. They go to the service's own
// endpoints under its own policy, and never through its routes.
type RuleBackend struct {
	// Service is zero for a reference that leads nowhere, whose share gets 500.
	Service ServiceID
	Weight  int
	Filters []Filter
}

// RuleTimeouts run until the reply's end. Nil is not set, and zero is no limit.
type RuleTimeouts struct {
	// Request covers all attempts, and takes the place of the backend's timeouts.request.
	Request *time.Duration
	// BackendRequest covers one attempt, from when it is sent.
	BackendRequest *time.Duration
}

// RuleRetry takes the place of the backend's retries.onStatus, and of its
// retries.attempts if Attempts is set.
type RuleRetry struct {
	Codes    []int
	Attempts *int
	Backoff  time.Duration
}

// Services yields each service that the rules send requests or copies to, perhaps more than once. r may be nil.
func (r *Routes) Services(yield func(ServiceID) bool) {
	if r == nil {
		return
	}
	mirrors := func(filters []Filter) (more bool) {
		for _, f := range filters {
			if f.Mirror != nil && !yield(f.Mirror.Service) {
				return false
			}
		}
		return true
	}
	for i := range r.Rules {
		if !mirrors(r.Rules[i].Filters) {
			return
		}
		for _, b := range r.Rules[i].Backends {
			if b.Service != (ServiceID{}) && !yield(b.Service) || !mirrors(b.Filters) {
				return
			}
		}
	}
}
