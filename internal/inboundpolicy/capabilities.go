package inboundpolicy

// Need is a field in use that the sidecars of some releases cannot enforce.
type Need struct {
	Field string
	// Capability is named as in the discovery protocol, whose package would link gRPC into the CLI.
	Capability string
}

// Needs returns what a rule asks of a sidecar beyond release 0.1. The controller decides
// the same from the rule as it is sent, and a test of its package discovery compares the two.
func (r *Rule) Needs() (needs []Need) {
	if list := r.Allow(); list != nil && len(list.Rules) > 0 {
		needs = append(needs, Need{"allow.rules", "CAPABILITY_REQUEST_RULES"})
	}
	if r.TotalRate() != nil || r.CallerRate() != nil {
		needs = append(needs, Need{"rateLimit", "CAPABILITY_RATE_LIMITS"})
	}
	if r.IdentityHeader {
		needs = append(needs, Need{string(CallerIdentity), "CAPABILITY_IDENTITY_HEADER"})
	}
	return needs
}
