package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// oldestWins returns the rules of a controller that does not combine policies.
// A port has those of one policy alone: the oldest that names it, or else the
// oldest that names no port.
func (p *Policies) oldestWins(pod *Pod, chartStrict bool) inboundpolicy.Rules {
	rules := inboundpolicy.Combine(&pod.Pod, nil, chartStrict)
	for _, policy := range slices.Backward(p.byNamespace[pod.namespace]) {
		for port, rule := range inboundpolicy.Combine(&pod.Pod, []*inboundpolicy.Policy{policy}, chartStrict) {
			if len(rule.Policies) > 0 {
				rules[port] = rule
			}
		}
	}
	return rules
}

// Changes has a sentence for each port of a pod whose rule an upgrade of the controller would change.
func (p *Policies) Changes(pod *Pod, chartStrict bool) (changes []string) {
	before, after := p.InForce(pod, chartStrict), p.combined(pod, chartStrict)
	numbers := pod.numbers(before, after)
	for _, number := range numbers {
		was, will := pod.port(number, before), pod.port(number, after)
		var fields []string
		oldLines := was.Lines()
		for i, next := range will.Lines() {
			old := oldLines[i]
			if old.Value() != next.Value() {
				fields = append(fields, fmt.Sprintf("%s is %s and becomes %s (%s)", old.Field, old.Value(), next.Value(), next.From))
			} else if old.Field == boundField && old.From != next.From && !slices.Equal(sharers(number, numbers, before), sharers(number, numbers, after)) {
				fields = append(fields, fmt.Sprintf("%s is the %s of %s and becomes that of %s, which different ports share", old.Field, old.Value(), old.From, next.From))
			}
		}
		if len(fields) > 0 {
			changes = append(changes, will.where()+": "+strings.Join(fields, "; "))
		}
	}
	return changes
}

// sharers returns those of ports that take their bound from the same policy as port.
func sharers(port uint16, ports []uint16, rules inboundpolicy.Rules) []uint16 {
	return slices.DeleteFunc(slices.Clone(ports), func(other uint16) bool {
		return !slices.Equal(rules.At(other).BoundFrom, rules.At(port).BoundFrom)
	})
}
