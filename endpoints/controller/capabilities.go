package controller

import discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"

// capabilities are what this release's sidecar acts on. The controller trusts the
// list, so one belongs here only once the proxy enforces it.
var capabilities = discoveryv1.Capabilities{
	discoveryv1.Capability_CAPABILITY_STRICT,
	discoveryv1.Capability_CAPABILITY_MAX_REQUESTS,
	discoveryv1.Capability_CAPABILITY_UNSERVED,
	discoveryv1.Capability_CAPABILITY_ROUTES,
	discoveryv1.Capability_CAPABILITY_REQUEST_RULES,
	discoveryv1.Capability_CAPABILITY_RATE_LIMITS,
	discoveryv1.Capability_CAPABILITY_IDENTITY_HEADER,
}

// Capabilities returns the names of those that a [Client] states.
func Capabilities() (names []string) {
	for _, c := range capabilities {
		names = append(names, c.String())
	}
	return names
}
