package catalog

import (
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/inbound"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// SetInboundPolicy adds or replaces an InboundPolicy, or removes it if next is nil.
func (c *Catalog) SetInboundPolicy(name types.NamespacedName, next *inboundpolicy.Policy) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, changed := c.inbound.update(name, next)
	if !changed {
		return
	}
	for pod := range c.sessionsByPod {
		if pod.Namespace == name.Namespace {
			c.reviewInbound(pod)
		}
	}
}

// reviewInbound has a pod's sessions work out its rules again.
func (c *Catalog) reviewInbound(pod types.NamespacedName) {
	for _, s := range c.sessionsByPod[pod] {
		s.inboundStale = true
		s.signal()
	}
}

// TakeInbound returns the rules of the session's pod if they have changed since
// the last call, or nil. There are none until the pod is known, for its labels
// decide them, nor until its IP is, for its sidecar then starts to accept
// connections. The result must not be modified.
func (s *Session) TakeInbound() *discoveryv1.Inbound {
	c := s.catalog
	c.mu.Lock()
	defer c.mu.Unlock()
	if !s.inboundStale {
		return nil
	}
	pod := c.pod(s.caller.Pod, s.caller.UID)
	if pod == nil || len(pod.IPs) == 0 {
		return nil
	}
	s.inboundStale = false
	rules := inbound.Rules(pod, c.inbound.in(pod.Name.Namespace), c.config.Strict)
	rules.Protocols = map[uint32]discoveryv1.Protocol{}
	for _, ip := range pod.IPs {
		for port, protocol := range backends.Declared(pod.Name.Namespace, c.slicesByIP.find(ip), c.services.get) {
			rules.Protocols[uint32(port)] = wireProtocols[protocol]
		}
	}
	if proto.Equal(rules, s.inbound) {
		return nil
	}
	s.inbound = rules
	return rules
}
