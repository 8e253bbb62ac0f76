package rules

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// Line is a field as text. Equal values have equal text.
type Line struct {
	Field, From string
	// Values has one for each row of a table.
	Values []string
	// Unused marks a field that is worth a row only if a policy sets it, and none does.
	Unused bool
}

// Value is the whole of it in one row.
func (l *Line) Value() string { return strings.Join(l.Values, "; ") }

const boundField = string(inboundpolicy.MaxRequests)

// Lines has every field, always in the same order.
func (p *Port) Lines() []Line {
	bound := "none"
	if p.MaxRequests.Value > 0 {
		bound = strconv.Itoa(int(p.MaxRequests.Value))
	}
	return []Line{
		{Field: "mtls", Values: []string{string(p.MTLS.Value)}, From: from(p.MTLS.From, "chart values")},
		{Field: "allow", Values: listRows(p.Allow.Value, "anybody"), From: from(p.Allow.From, "default")},
		{Field: "audit", Values: listRows(p.Audit.Value, "none"), From: from(p.Audit.From, "default"), Unused: p.Audit.Value == nil},
		{Field: boundField, Values: []string{bound}, From: from(p.MaxRequests.From, "default")},
		rateLine(inboundpolicy.TotalRate, p.TotalRate),
		rateLine(inboundpolicy.CallerRate, p.CallerRate),
		{
			Field: string(inboundpolicy.CallerIdentity), Values: []string{string(cmp.Or(p.CallerIdentity.Value, v1alpha1.CallerIdentityNone))},
			From: from(p.CallerIdentity.From, "default"), Unused: p.CallerIdentity.Value == "",
		},
	}
}

func from(policies []string, otherwise string) string {
	if len(policies) == 0 {
		return otherwise
	}
	return "InboundPolicy " + strings.Join(policies, ", ")
}

func rateLine(name inboundpolicy.Field, f Field[*inboundpolicy.Rate]) Line {
	value := "none"
	if f.Value != nil {
		value = f.Value.String()
	}
	return Line{Field: string(name), Values: []string{value}, From: from(f.From, "default"), Unused: f.Value == nil}
}

// listRows has the callers that may send anything, and then each entry of the rules.
func listRows(list *inboundpolicy.List, otherwise string) (rows []string) {
	if list == nil {
		return []string{otherwise}
	}
	if who := strings.Join(list.Entries(), ", "); who != "" {
		rows = append(rows, who)
	}
	for _, rule := range list.Rules {
		who := strings.Join(rule.Entries(), ", ")
		for _, entry := range rule.HTTP {
			path := cmp.Or(string(entry.Path), "under "+string(entry.PathPrefix))
			rows = append(rows, fmt.Sprintf("%s: %s %s", who, methods(entry.Methods), path))
		}
		for _, entry := range rule.GRPC {
			rows = append(rows, fmt.Sprintf("%s: %s of gRPC service %s", who, methods(entry.Methods), entry.Service))
		}
	}
	if len(rows) == 0 {
		return []string{"nobody"}
	}
	return rows
}

func methods(names []string) string { return cmp.Or(strings.Join(names, ", "), "any method") }
