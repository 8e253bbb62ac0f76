package rules

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
)

// Port is the rule of one port, for people and programs to read.
type Port struct {
	// Number is absent for all the ports that are not listed.
	Number uint16   `json:"port,omitempty"`
	Names  []string `json:"names,omitempty"`

	MTLS Field[v1alpha1.MTLSMode] `json:"mtls"`
	// The value of Allow is nil if anybody may call, and of Audit if no list is on trial.
	Allow Field[*inboundpolicy.List] `json:"allow"`
	Audit Field[*inboundpolicy.List] `json:"audit"`
	// The value of MaxRequests is zero if there is no bound.
	MaxRequests Field[int32] `json:"maxRequests"`
	// TotalRate and CallerRate are absent if there is no such limit.
	TotalRate  Field[*inboundpolicy.Rate] `json:"totalRate,omitzero"`
	CallerRate Field[*inboundpolicy.Rate] `json:"perCallerRate,omitzero"`
	// CallerIdentity is absent if no policy sets it.
	CallerIdentity Field[v1alpha1.CallerIdentityMode] `json:"callerIdentity,omitzero"`

	needs []inboundpolicy.Need
}

// Field is a value and the policies that gave it. With none, it is the chart's or the default.
type Field[T any] struct {
	Value T        `json:"value"`
	From  []string `json:"from,omitempty"`
}

// Ports has each port that a pod declares or one of the rules names, in order,
// and last the others. It leaves out those that skip the sidecar.
func Ports(pod *Pod, rules inboundpolicy.Rules) (ports []Port) {
	for _, number := range pod.numbers(rules) {
		ports = append(ports, pod.port(number, rules))
	}
	return ports
}

func (p *Pod) numbers(all ...inboundpolicy.Rules) (numbers []uint16) {
	for _, rules := range all {
		numbers = slices.AppendSeq(numbers, maps.Keys(rules))
	}
	for _, declared := range p.Ports {
		numbers = append(numbers, declared.Number)
	}
	numbers = slices.DeleteFunc(numbers, func(n uint16) bool { return n == inboundpolicy.OtherPorts || !p.Inbound.Takes(n) })
	return append(sorted.Set(numbers), inboundpolicy.OtherPorts)
}

func (p *Pod) port(number uint16, rules inboundpolicy.Rules) Port {
	rule := rules.At(number)
	port := Port{
		Number:      number,
		MTLS:        Field[v1alpha1.MTLSMode]{v1alpha1.MTLSPermissive, inboundpolicy.Names(rule.MTLSFrom)},
		Allow:       Field[*inboundpolicy.List]{rule.Allow(), inboundpolicy.Names(rule.AllowFrom)},
		Audit:       Field[*inboundpolicy.List]{rule.Audit(), inboundpolicy.Names(rule.AuditFrom)},
		MaxRequests: Field[int32]{rule.MaxRequests(), inboundpolicy.Names(rule.BoundFrom)},
		TotalRate:   Field[*inboundpolicy.Rate]{rule.TotalRate(), inboundpolicy.Names(rule.TotalRateFrom)},
		CallerRate:  Field[*inboundpolicy.Rate]{rule.CallerRate(), inboundpolicy.Names(rule.CallerRateFrom)},
		needs:       rule.Needs(),
	}
	if rule.Strict {
		port.MTLS.Value = v1alpha1.MTLSStrict
	}
	if from := inboundpolicy.Names(rule.CallerIdentityFrom); rule.IdentityHeader {
		port.CallerIdentity = Field[v1alpha1.CallerIdentityMode]{v1alpha1.CallerIdentityHeader, from}
	} else if len(from) > 0 {
		port.CallerIdentity = Field[v1alpha1.CallerIdentityMode]{v1alpha1.CallerIdentityNone, from}
	}
	for _, declared := range p.Ports {
		if declared.Number == number && declared.Name != "" && !slices.Contains(port.Names, declared.Name) {
			port.Names = append(port.Names, declared.Name)
		}
	}
	return port
}

// Label is such as "8080 (http)", or "other".
func (p *Port) Label() string {
	switch {
	case p.Number == inboundpolicy.OtherPorts:
		return "other"
	case len(p.Names) == 0:
		return strconv.Itoa(int(p.Number))
	default:
		return fmt.Sprintf("%d (%s)", p.Number, strings.Join(p.Names, ", "))
	}
}
