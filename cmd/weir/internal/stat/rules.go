package stat

import (
	"maps"
	"slices"

	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/outlier"
)

// RuleRow is the traffic that one rule has sent to one backend, or that no rule has counted.
type RuleRow struct {
	Served
	// Matches is empty if the rule is no longer in force, or is no route's.
	Matches []string `json:"matches,omitempty"`
	// Weight is the backend's due part of a rule that has several, and Share the part that it got, if there was any request.
	Weight *float64 `json:"weight,omitempty"`
	Share  *float64 `json:"share,omitempty"`
	// SlowerThan is the usual median of the port's other rows, if this one's stands out.
	SlowerThan *float64 `json:"slowerThan,omitempty"`
}

// ByRule has a row for each rule and backend that is in force in some sidecar, in the routes' order, and then the rest of rows.
func ByRule(service Target, rows []Row, states map[string]*debugapi.State) []RuleRow {
	all := rulesInForce(service, states)
	for _, row := range rows {
		at := slices.IndexFunc(all, func(r RuleRow) bool { return r.Target == row.Target && row.ShareID != nil && r.id() == *row.ShareID })
		if at >= 0 {
			all[at].Served = row.Served
		} else if row.Requests > 0 || !slices.ContainsFunc(all, func(r RuleRow) bool { return r.Target == row.Target }) {
			all = append(all, RuleRow{Served: row.Served})
		}
	}
	slices.SortStableFunc(all, func(x, y RuleRow) int { return x.Compare(y.Target) })
	for i := range all {
		all[i].compareWith(all)
	}
	return all
}

func (r *RuleRow) id() (id debugapi.ShareID) {
	if r.ShareID != nil {
		id = *r.ShareID
	}
	return id
}

func rulesInForce(service Target, states map[string]*debugapi.State) (all []RuleRow) {
	seen := map[subject]bool{}
	for _, pod := range slices.Sorted(maps.Keys(states)) {
		for _, s := range states[pod].Services {
			target := TargetOf(s.ServiceID)
			for i := 0; service.Has(target) && i < len(s.Addresses); i++ {
				for _, rule := range s.Addresses[i].Rules {
					for _, row := range rowsOf(target, &rule) {
						if key := (subject{target, *row.ShareID}); !seen[key] {
							seen[key], all = true, append(all, row)
						}
					}
				}
			}
		}
	}
	return all
}

// rowsOf has a backend that the rule names twice twice, each with the weight of both.
func rowsOf(target Target, rule *debugapi.Rule) (rows []RuleRow) {
	weights, total := map[string]int{}, 0
	for _, b := range rule.Backends {
		weights[b.Name] += b.Weight
		total += b.Weight
	}
	for _, b := range rule.Backends {
		id := &debugapi.ShareID{Route: rule.Route, Rule: rule.Name, Backend: b.Name}
		row := RuleRow{Served: Served{Target: target, ShareID: id}, Matches: rule.Matches}
		if len(weights) > 1 {
			row.Weight = new(float64(weights[b.Name]) / float64(total))
		}
		rows = append(rows, row)
	}
	return rows
}

// isComparable is false for failures and for the sidecar's own answers, which may take no time and would make any server look slow.
func (r *RuleRow) isComparable() bool {
	backend := r.id().Backend
	return r.P50 != nil && r.Success != nil && *r.Success > 0.5 && backend != debugapi.None && backend != debugapi.Redirect
}

func (r *RuleRow) compareWith(all []RuleRow) {
	var ofRule float64
	var medians []float64
	for i := range all {
		other := &all[i]
		if other.Target != r.Target {
			continue
		}
		if other.id().Route == r.id().Route && other.id().Rule == r.id().Rule {
			ofRule += other.Requests
		}
		if other != r && other.isComparable() {
			medians = append(medians, *other.P50)
		}
	}
	if r.Weight != nil && ofRule > 0 {
		r.Share = new(r.Requests / ofRule)
	}
	slices.Sort(medians)
	if len(medians) > 0 && r.P50 != nil && outlier.Slow(*r.P50, medians[(len(medians)-1)/2]) {
		r.SlowerThan = &medians[(len(medians)-1)/2]
	}
}
