package rules

import (
	"fmt"
	"slices"
	"strings"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// NeedCapability reports whether a sidecar could be too old for the rule of any of the ports.
func NeedCapability(ports []Port) bool {
	return slices.ContainsFunc(ports, func(p Port) bool { return len(p.needs) > 0 })
}

// unenforced returns the fields that a sidecar with these metrics cannot enforce. With any, it refuses every caller of the port.
func (p *Port) unenforced(sidecar cluster.Metrics) (fields []string) {
	for _, n := range p.needs {
		if !sidecar.HasCapability(n.Capability) {
			fields = append(fields, n.Field)
		}
	}
	return fields
}

// Refusals has a sentence for each of a pod's ports that its sidecar refuses for being too old.
func Refusals(ports []Port, sidecar cluster.Metrics) (sentences []string) {
	for _, port := range ports {
		if fields := port.unenforced(sidecar); len(fields) > 0 {
			sentences = append(sentences, fmt.Sprintf("%s refuses every caller: the sidecar is too old for %s", port.where(), strings.Join(fields, " and ")))
		}
	}
	return sentences
}

func (p *Port) where() string {
	if p.Number == inboundpolicy.OtherPorts {
		return "any other port"
	}
	return "port " + p.Label()
}
