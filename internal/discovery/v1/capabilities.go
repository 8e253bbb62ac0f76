package discoveryv1

import (
	"slices"
	"strings"
)

// CapabilitiesKey is the metadata key under which a sidecar states its capabilities.
const CapabilitiesKey = "weir-capabilities"

// Capabilities are those of one sidecar.
type Capabilities []Capability

// Has reports whether the sidecar has a capability.
func (cs Capabilities) Has(c Capability) bool { return slices.Contains(cs, c) }

// String returns the value for [CapabilitiesKey].
func (cs Capabilities) String() string {
	names := make([]string, len(cs))
	for i, c := range cs {
		names[i] = c.String()
	}
	return strings.Join(names, ",")
}

// ParseCapabilities reads the values of [CapabilitiesKey], and skips the names
// that this release does not know. With no value, the sidecar is of release 0.1.
func ParseCapabilities(values []string) (cs Capabilities) {
	if len(values) == 0 {
		return Capabilities{Capability_CAPABILITY_STRICT, Capability_CAPABILITY_MAX_REQUESTS}
	}
	for name := range strings.SplitSeq(strings.Join(values, ","), ",") {
		c := Capability(Capability_value[strings.TrimSpace(name)])
		if c != Capability_CAPABILITY_UNSPECIFIED && !cs.Has(c) {
			cs = append(cs, c)
		}
	}
	return cs
}
