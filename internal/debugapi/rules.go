package debugapi

// What stands in a [ShareID] for a rule or a backend that has no name. No name has brackets.
const (
	// None is the rule of requests that none has taken, and the backend of those that were sent nowhere.
	None = "(none)"
	// Redirect is the backend of requests that a rule has answered with one.
	Redirect = "(redirect)"
	// Other is the rule of all shares beyond the limit.
	Other = "(other)"
)

// ShareID names the requests that one rule sends to one backend, as the labels of the weir_route_* metrics do.
type ShareID struct {
	// Route is such as "HTTPRoute shop/web". It is empty outside a cluster.
	Route string `json:"route"`
	// Rule is its name, or else its index from 0. It is [None] for a request that got 404,
	// and for one that is not gRPC where there are only GRPCRoutes.
	Rule string `json:"rule"`
	// Backend is such as "shop/web-v2:80", and outside a cluster "web-v2".
	Backend string `json:"backend"`
}

// Rule is one rule of a route, as it is in force.
type Rule struct {
	Route string `json:"route"`
	Name  string `json:"name"`
	// Matches are alternatives, for people to read, such as "GET /items/* version:2 ?page=~[0-9]+".
	// A prefix ends in /*, and a regular expression follows a tilde.
	Matches  []string      `json:"matches"`
	Backends []RuleBackend `json:"backends"`
}

// RuleBackend has its weight's share of a rule's requests.
type RuleBackend struct {
	// Name is as in a [ShareID].
	Name   string `json:"name"`
	Weight int    `json:"weight"`
}
