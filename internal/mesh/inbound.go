package mesh

import "slices"

// SkipInboundFlag is the flag of [InitContainer] that lists the inbound ports to
// leave alone. Its value is the next argument.
const SkipInboundFlag = "--skip-inbound-ports"

// InboundPorts is the ports of a pod whose callers reach its sidecar.
type InboundPorts struct {
	Skipped []PortRange
}

// InboundPortsOf reads the arguments of a pod's [InitContainer]. They are what
// the kernel's rules were made from and, unlike an annotation, cannot be edited
// afterwards. With a list that is not valid the pod never starts.
func InboundPortsOf(initArgs []string) InboundPorts {
	i := slices.Index(initArgs, SkipInboundFlag)
	if i < 0 || i+1 == len(initArgs) {
		return InboundPorts{}
	}
	skipped, _ := ParsePorts(initArgs[i+1])
	return InboundPorts{Skipped: skipped}
}

// Takes reports whether the sidecar stands before a TCP port, so that it must
// be called over the mesh's TLS.
func (p InboundPorts) Takes(port uint16) bool {
	return port != AdminPort && !slices.ContainsFunc(p.Skipped, func(r PortRange) bool { return r.Contains(port) })
}
