package inbound

import (
	"encoding/binary"
	"net/netip"
	"sync"

	"github.com/weirmesh/weir/dataplane/internal/access"
	"github.com/weirmesh/weir/endpoints"
)

// maxGrants is how many sets of rules are kept compiled for one list. Past it they are compiled again.
const maxGrants = 256

// grants finds what an allow list lets each caller send. Callers that match the same rules share
// the result, so a request costs the same however many rules there are. Any loop may use it.
type grants struct {
	list *endpoints.AllowList

	mu       sync.Mutex
	compiled map[string]*grant // by the indices of the rules
}

// grant is all that the rules for one caller allow. It never changes.
type grant struct {
	*access.Rules
	kinds map[requestKind]bool
}

// requestKind is a [endpoints.RequestRule] with at most one method.
type requestKind struct {
	method, grpcService, grpcMethod string
	path                            endpoints.TextMatch
}

// of returns nil unless the list admits a caller for only some requests.
func (gs *grants) of(account endpoints.Account, source netip.Addr) *grant {
	if gs.list == nil || len(gs.list.Rules) == 0 || gs.list.AllowsAll(account, source) {
		return nil
	}
	var key []byte
	var matched []*endpoints.AllowRule
	for i := range gs.list.Rules {
		if rule := &gs.list.Rules[i]; rule.Callers.AllowsAll(account, source) {
			key, matched = binary.AppendUvarint(key, uint64(i)), append(matched, rule)
		}
	}
	if len(matched) == 0 {
		return nil
	}
	gs.mu.Lock()
	defer gs.mu.Unlock()
	g := gs.compiled[string(key)]
	if g == nil {
		if gs.compiled == nil || len(gs.compiled) >= maxGrants {
			gs.compiled = make(map[string]*grant)
		}
		g = newGrant(matched)
		gs.compiled[string(key)] = g
	}
	return g
}

func newGrant(rules []*endpoints.AllowRule) *grant {
	var all []endpoints.RequestRule
	for _, rule := range rules {
		all = append(all, rule.Requests...)
	}
	g := &grant{Rules: access.Compile(all), kinds: make(map[requestKind]bool)}
	for _, r := range all {
		if len(r.Methods) == 0 {
			g.kinds[requestKind{grpcService: r.GRPCService, grpcMethod: r.GRPCMethod, path: r.Path}] = true
		}
		for _, method := range r.Methods {
			g.kinds[requestKind{method: method, path: r.Path}] = true
		}
	}
	return g
}

// keeps reports whether g has every entry of an earlier grant. Nil stands for one that allows anything.
func (g *grant) keeps(earlier *grant) bool {
	if g == nil || earlier == nil {
		return g == nil
	}
	for kind := range earlier.kinds {
		if !g.kinds[kind] {
			return false
		}
	}
	return true
}
