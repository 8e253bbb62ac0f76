package route

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/debugapi"
)

// rule is one [endpoints.Rule], with the filters' work done as far as it can be without a request.
type rule struct {
	*endpoints.Rule
	// actions has one for each backend of positive weight, or else only one.
	actions []action
	weight  int // of them all
}

// action is what is done with one share of a rule's requests.
type action struct {
	below                    int // it takes the draws under this that no earlier action does
	backend                  *Destination
	redirect                 *redirect
	requestEdits, replyEdits []message.Edit
	mirrors                  []Mirror
	tally                    *Tally
}

func compileRule(spec *endpoints.Rule, resolve Resolver, ts *tallies) *rule {
	r := &rule{Rule: spec}
	var common action
	common.addFilters(spec, spec.Filters, resolve)
	for _, b := range spec.Backends {
		if b.Weight == 0 {
			continue
		}
		r.weight += b.Weight
		a := common
		a.below = r.weight
		if b.Service != (endpoints.ServiceID{}) {
			a.backend = resolve(b.Service)
		}
		a.addFilters(spec, b.Filters, resolve)
		a.tally = ts.get(a.shareID(spec, b.Service))
		r.actions = append(r.actions, a)
	}
	if len(r.actions) == 0 {
		common.tally = ts.get(common.shareID(spec, endpoints.ServiceID{}))
		r.actions = []action{common}
	}
	return r
}

func (a *action) shareID(spec *endpoints.Rule, backend endpoints.ServiceID) debugapi.ShareID {
	id := debugapi.ShareID{Route: spec.Route, Rule: spec.Name, Backend: cmp.Or(backend.String(), debugapi.None)}
	if a.redirect != nil {
		id.Backend = debugapi.Redirect
	}
	return id
}

func (r *rule) draw(rng *rand.Rand) *action {
	i := 0
	if len(r.actions) > 1 {
		for n := rng.IntN(r.weight); n >= r.actions[i].below; {
			i++
		}
	}
	return &r.actions[i]
}

// addFilters changes none of the action's lists in place, since other actions share them.
func (a *action) addFilters(spec *endpoints.Rule, filters []endpoints.Filter, resolve Resolver) {
	for _, f := range filters {
		switch {
		case f.RequestHeaders != nil:
			a.requestEdits = changeHeaders(a.requestEdits, f.RequestHeaders, true)
		case f.ReplyHeaders != nil:
			a.replyEdits = changeHeaders(a.replyEdits, f.ReplyHeaders, false)
		case f.Redirect != nil:
			a.redirect = &redirect{Redirect: f.Redirect, path: compilePathChange(spec, f.Redirect.Path)}
		case f.Rewrite != nil:
			if f.Rewrite.Hostname != "" {
				a.requestEdits = message.Then(a.requestEdits, message.SetHost(f.Rewrite.Hostname))
			}
			if change := compilePathChange(spec, f.Rewrite.Path); change != nil {
				a.requestEdits = message.Then(a.requestEdits, message.ChangePath(change))
			}
		case f.Mirror != nil:
			a.mirrors = append(slices.Clip(a.mirrors), Mirror{share: f.Mirror, backend: resolve(f.Mirror.Service), edits: a.requestEdits})
		}
	}
}

func changeHeaders(edits []message.Edit, c *endpoints.HeaderChanges, ofRequest bool) []message.Edit {
	for _, name := range c.Remove {
		edits = message.Then(edits, message.Remove(name))
	}
	for _, h := range c.Set {
		if ofRequest && strings.EqualFold(h.Name, "host") {
			edits = message.Then(edits, message.SetHost(h.Value))
		} else {
			edits = message.Then(message.Then(edits, message.Remove(h.Name)), message.Add(h.Name, h.Value))
		}
	}
	for _, h := range c.Add {
		edits = message.Then(edits, message.Add(h.Name, h.Value))
	}
	return edits
}

func compilePathChange(spec *endpoints.Rule, c *endpoints.PathChange) *message.PathChange {
	switch {
	case c == nil:
		return nil
	case !c.Prefix:
		return message.ReplacePath(c.Value)
	case len(spec.Matches) == 0:
		return message.ReplacePrefix("/", c.Value)
	}
	return message.ReplacePrefix(spec.Matches[0].Path.Value, c.Value)
}
