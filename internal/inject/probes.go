package inject

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"math"
	"slices"

	"gomodules.xyz/jsonpatch/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/internal/mesh"
)

// relay turns a pod's probes and hooks into requests to its sidecar's admin
// port. It leaves alone those that would not have met the sidecar.
type relay struct {
	inbound mesh.InboundPorts
	probes  mesh.Probes
	patch   []jsonpatch.Operation
}

// relayProbes adds to probes, and returns a patch that holds for the containers'
// present places. Those that are relayed already name the admin port, and so stay.
func relayProbes(pod *corev1.PodSpec, initContainer corev1.Container, probes mesh.Probes) []jsonpatch.Operation {
	r := relay{inbound: mesh.InboundPortsOf(initContainer.Args), probes: probes}
	for i := range pod.InitContainers {
		r.container(fmt.Sprintf("/spec/initContainers/%d", i), &pod.InitContainers[i])
	}
	for i := range pod.Containers {
		r.container(fmt.Sprintf("/spec/containers/%d", i), &pod.Containers[i])
	}
	return r.patch
}

func (r *relay) container(at string, c *corev1.Container) {
	r.probe(at, c, "startup", c.StartupProbe)
	r.probe(at, c, "readiness", c.ReadinessProbe)
	r.probe(at, c, "liveness", c.LivenessProbe)
	if c.Lifecycle != nil {
		r.hook(at, c, "postStart", c.Lifecycle.PostStart)
		r.hook(at, c, "preStop", c.Lifecycle.PreStop)
	}
}

func (r *relay) probe(at string, c *corev1.Container, name string, p *corev1.Probe) {
	var relayed mesh.Probe
	var field string
	switch {
	case p == nil:
		return
	case p.HTTPGet != nil:
		field, relayed = "httpGet", httpProbe(c, p.HTTPGet)
	case p.TCPSocket != nil:
		field, relayed = "tcpSocket", mesh.Probe{Kind: mesh.ProbeTCP, Port: podPort(c, p.TCPSocket.Host, p.TCPSocket.Port)}
	case p.GRPC != nil:
		field, relayed = "grpc", mesh.Probe{
			Kind: mesh.ProbeGRPC, Port: podPort(c, "", intstr.FromInt32(p.GRPC.Port)), Service: *cmp.Or(p.GRPC.Service, new(string)),
		}
		if p.GRPC.Mode != nil && *p.GRPC.Mode == corev1.GRPCProbeModeTLS {
			relayed.Kind = mesh.ProbeGRPCTLS
		}
	}
	relayed.TimeoutSeconds = p.TimeoutSeconds
	r.replace(at+"/"+name+"Probe", field, "/probes/"+c.Name+"/"+name, relayed)
}

// hook gives a path that only those who can read the pod know, because a hook
// acts, and anyone may call the admin port.
func (r *relay) hook(at string, c *corev1.Container, name string, h *corev1.LifecycleHandler) {
	if h != nil && h.HTTPGet != nil {
		relayed := httpProbe(c, h.HTTPGet)
		relayed.Hook = true
		r.replace(at+"/lifecycle/"+name, "httpGet", "/probes/"+c.Name+"/"+name+"/"+rand.Text(), relayed)
	}
}

func (r *relay) replace(handler, field, path string, relayed mesh.Probe) {
	if relayed.Port == 0 || !r.inbound.Takes(relayed.Port) {
		return
	}
	r.probes[path] = relayed
	r.patch = append(r.patch,
		jsonpatch.NewOperation("remove", handler+"/"+field, nil),
		jsonpatch.NewOperation("add", handler+"/httpGet", adminGet(path).HTTPGet))
}

func httpProbe(c *corev1.Container, get *corev1.HTTPGetAction) mesh.Probe {
	p := mesh.Probe{Port: podPort(c, get.Host, get.Port), Path: get.Path}
	switch scheme, protocol := cmp.Or(get.Scheme, corev1.URISchemeHTTP), *cmp.Or(get.Protocol, new(corev1.HTTPProtocolHTTP1)); {
	case scheme == corev1.URISchemeHTTP && protocol == corev1.HTTPProtocolHTTP1:
		p.Kind = mesh.ProbeHTTP
	case scheme == corev1.URISchemeHTTP && protocol == corev1.HTTPProtocolHTTP2:
		p.Kind = mesh.ProbeH2C
	case scheme == corev1.URISchemeHTTPS && protocol == corev1.HTTPProtocolHTTP1:
		p.Kind = mesh.ProbeHTTPS
	default: // it is left for the API server to refuse
		return mesh.Probe{}
	}
	for _, h := range get.HTTPHeaders {
		p.Headers = append(p.Headers, mesh.ProbeHeader(h))
	}
	return p
}

// podPort is zero if the kubelet would dial another host, or find no port. It
// looks for a name in the probe's own container only.
func podPort(c *corev1.Container, host string, port intstr.IntOrString) uint16 {
	number := port.IntValue()
	if i := slices.IndexFunc(c.Ports, func(p corev1.ContainerPort) bool { return p.Name == port.StrVal }); port.Type == intstr.String && i >= 0 {
		number = int(c.Ports[i].ContainerPort)
	}
	if host != "" || number < 0 || number > math.MaxUint16 {
		return 0
	}
	return uint16(number)
}

// relayLateProbes is for containers that a later webhook has added.
func relayLateProbes(pod *corev1.PodSpec) ([]jsonpatch.Operation, error) {
	containers := pod.InitContainers
	at := indexOf(containers, mesh.ProxyContainer)
	env, text := containers[at].Env, ""
	if i := slices.IndexFunc(env, isProbesVariable); i >= 0 {
		text = env[i].Value
	}
	probes, err := mesh.ParseProbes(text)
	if err != nil {
		return nil, fmt.Errorf("container %s: %w", mesh.ProxyContainer, err)
	}
	patch := relayProbes(pod, containers[indexOf(containers, mesh.InitContainer)], probes)
	if len(patch) == 0 {
		return nil, nil
	}
	return append(patch, jsonpatch.NewOperation("add", fmt.Sprintf("/spec/initContainers/%d/env", at), withProbes(env, probes))), nil
}

func isProbesVariable(v corev1.EnvVar) bool { return v.Name == mesh.ProbesVariable }

func withProbes(env []corev1.EnvVar, probes mesh.Probes) []corev1.EnvVar {
	env = slices.DeleteFunc(slices.Clone(env), isProbesVariable)
	if len(probes) == 0 {
		return env
	}
	return append(env, corev1.EnvVar{Name: mesh.ProbesVariable, Value: probes.String()})
}
