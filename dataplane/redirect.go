package dataplane

import (
	"fmt"

	"github.com/weirmesh/weir/dataplane/internal/redirect"
	"github.com/weirmesh/weir/internal/mesh"
)

// Redirect describes the kernel rules that send a pod's TCP connections to its
// sidecar. The zero value redirects all of them, except those within the pod,
// the sidecar's own, and those to its admin port.
type Redirect struct {
	// SkipOutboundPorts lists destination ports that bypass the sidecar, such
	// as "25,8000-8100".
	SkipOutboundPorts string
	// SkipOutboundCIDRs lists destination networks and addresses that bypass
	// the sidecar, such as "10.0.0.0/8,fd00::1".
	SkipOutboundCIDRs string
	// SkipInboundPorts lists the pod's own ports whose callers bypass the sidecar.
	SkipInboundPorts string
	// SidecarGroup is the group that the sidecar runs as. Unless that is its own, 58213,
	// all that run as its user bypass it.
	SidecarGroup int
}

// Install puts the rules in the caller's network namespace, in place of any
// that it installed before. It needs CAP_NET_ADMIN. If a list is invalid or the
// kernel refuses a rule, the earlier rules stay.
func (r Redirect) Install() error {
	ports, err := mesh.ParsePorts(r.SkipOutboundPorts)
	if err != nil {
		return fmt.Errorf("outbound ports to skip: %w", err)
	}
	networks, err := mesh.ParseCIDRs(r.SkipOutboundCIDRs)
	if err != nil {
		return fmt.Errorf("outbound CIDRs to skip: %w", err)
	}
	inbound, err := mesh.ParsePorts(r.SkipInboundPorts)
	if err != nil {
		return fmt.Errorf("inbound ports to skip: %w", err)
	}
	return redirect.Install(redirect.Config{
		SkipOutboundPorts: ports, SkipOutboundCIDRs: networks, SkipInboundPorts: inbound, ByGroup: r.SidecarGroup == mesh.ProxyGID,
	})
}

// MissingModules names the kernel modules that the rules need and this kernel lacks, and
// those without which they work but tell an application's connect() less. It tries each in the
// caller's network namespace, which takes CAP_NET_ADMIN, and leaves nothing there.
func MissingModules() (required, optional []string, err error) { return redirect.MissingModules() }
