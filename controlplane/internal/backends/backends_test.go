package backends

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/endpoints"
)

func decode[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func slice(t *testing.T, service, fields string) *Slice {
	t.Helper()
	return NewSlice(decode[discoveryv1.EndpointSlice](t, "{metadata: {labels: {kubernetes.io/service-name: "+service+"}}, "+fields+"}"))
}

func format(list []endpoints.Endpoint) string {
	texts := make([]string, len(list))
	for i, e := range list {
		texts[i] = strings.TrimSuffix(e.Address.String()+"/"+e.UID, "/")
	}
	return strings.Join(texts, " ")
}

func TestBackendSetFollowsKubeProxy(t *testing.T) {
	const (
		port80   = "ports: [{port: 80}], "
		draining = "conditions: {ready: false, serving: true, terminating: true}"
		inZoneA  = "hints: {forZones: [{name: a}]}"
		inZoneB  = "hints: {forZones: [{name: b}]}"
	)
	for _, c := range []struct {
		name, portName string
		local, ipv6    bool
		slices         []string
		want           string
	}{
		{name: "unset conditions count as ready, and only the first address counts",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1, 10.0.0.2]}, {addresses: [10.0.0.3], conditions: {ready: false}}]"},
			want:   "10.0.0.1:80"},
		{name: "each slice gives the number of a named port", portName: "web",
			slices: []string{
				"ports: [{name: web, port: 8080}, {name: other, port: 1}], endpoints: [{addresses: [10.0.0.1]}]",
				"ports: [{name: web, port: 9090}], endpoints: [{addresses: [10.0.0.2]}]",
				"ports: [{name: web, port: 53, protocol: UDP}], endpoints: [{addresses: [10.0.0.3]}]",
				"ports: [{name: web}], endpoints: [{addresses: [10.0.0.4]}]",
				"ports: [{name: web, port: 65616}], endpoints: [{addresses: [10.0.0.5]}]",
			},
			want: "10.0.0.1:8080 10.0.0.2:9090"},
		{name: "an address in two slices counts once",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1]}]", port80 + "endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}}]"},
			want:   "10.0.0.1:80"},
		{name: "a reused IP belongs to the pod that is not terminating",
			slices: []string{
				port80 + "endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, uid: a}, " + draining + "}]",
				port80 + "endpoints: [{addresses: [10.0.0.1], targetRef: {kind: Pod, uid: b}}]",
			},
			want: "10.0.0.1:80/b"},
		{name: "the caller's family is kept", ipv6: true,
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1]}]", port80 + "endpoints: [{addresses: ['fd00::1']}]"},
			want:   "[fd00::1]:80"},
		{name: "a terminating endpoint is unused beside a ready one",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1], " + draining + "}, {addresses: [10.0.0.2]}]"},
			want:   "10.0.0.2:80"},
		{name: "with none ready, those that serve while terminating are used",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1], " + draining + "}, {addresses: [10.0.0.2], conditions: {ready: false, serving: false, terminating: true}}]"},
			want:   "10.0.0.1:80"},
		{name: "a local Service prefers a terminating local endpoint to a ready remote one", local: true,
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1], nodeName: here, " + draining + "}, {addresses: [10.0.0.2], nodeName: there}]"},
			want:   "10.0.0.1:80"},
		{name: "a local Service with no local endpoint has none", local: true,
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1]}, {addresses: [10.0.0.2], nodeName: there, " + inZoneA + "}]"}},
		{name: "zone hints are followed, whatever unready endpoints lack",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1], " + inZoneA + "}, {addresses: [10.0.0.2], " + inZoneB + "}, {addresses: [10.0.0.3], conditions: {ready: false}}]"},
			want:   "10.0.0.1:80"},
		{name: "hints are ignored when a ready endpoint has none",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.1], " + inZoneA + "}, {addresses: [10.0.0.2]}]"},
			want:   "10.0.0.1:80 10.0.0.2:80"},
		{name: "hints are ignored when none is for the caller's zone",
			slices: []string{port80 + "endpoints: [{addresses: [10.0.0.2], " + inZoneB + "}]"},
			want:   "10.0.0.2:80"},
		{name: "node hints come before zone hints",
			slices: []string{port80 + `endpoints: [
				{addresses: [10.0.0.1], hints: {forZones: [{name: a}], forNodes: [{name: there}]}},
				{addresses: [10.0.0.2], hints: {forZones: [{name: a}], forNodes: [{name: here}]}}]`},
			want: "10.0.0.2:80"},
	} {
		t.Run(c.name, func(t *testing.T) {
			clusterIP := netip.MustParseAddr("10.96.0.1")
			if c.ipv6 {
				clusterIP = netip.MustParseAddr("fd00:96::1")
			}
			set := NewSet(&ServiceInfo{NodeLocal: c.local}, Port{Name: c.portName}, clusterIP)
			for _, text := range c.slices {
				set.Replace(nil, slice(t, "web", strings.ReplaceAll(text, "\t", " ")))
			}
			if got := format(set.Members(set.Choose(Locality{Node: "here", Zone: "a"}))); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func randomSlice(random *rand.Rand) *Slice {
	if random.IntN(5) == 0 {
		return nil
	}
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	s := &Slice{Ports: map[string]uint16{"": 80}}
	for range random.IntN(4) {
		s.Members = append(s.Members, Member{
			IP:    netip.AddrFrom4([4]byte{10, 0, 0, byte(random.IntN(6))}),
			Ready: random.IntN(2) == 0, Serving: random.IntN(4) > 0, Terminating: random.IntN(3) == 0,
			UID: pick("", "a", "b"), Node: pick("", "here", "there"),
			ForZones: strings.Fields(pick("", "a", "a", "b", "a b")), ForNodes: strings.Fields(pick("", "here", "there")),
		})
	}
	return s
}

func TestSetAndItsDeltasDependOnTheCurrentSlicesAlone(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		newSet := func() *Set {
			return NewSet(&ServiceInfo{NodeLocal: seed%3 == 0}, Port{}, netip.MustParseAddr("10.96.0.1"))
		}
		set, current := newSet(), make([]*Slice, 3)
		type membership struct {
			Group
			endpoints.Endpoint
		}
		told := map[membership]bool{}
		for step := range 200 {
			i, next := random.IntN(len(current)), randomSlice(random)
			for group, delta := range set.Replace(current[i], next) {
				for _, e := range slices.Concat(delta.Removed, delta.Added) {
					m := membership{group, e}
					if told[m] != slices.Contains(delta.Removed, e) {
						t.Fatalf("seed %d, step %d: %+v repeats what is known of %v", seed, step, delta, e)
					}
					told[m] = !told[m]
				}
			}
			maps.DeleteFunc(told, func(_ membership, member bool) bool { return !member })
			current[i] = next

			fresh, want := newSet(), map[membership]bool{}
			for _, s := range current {
				fresh.Replace(nil, s)
			}
			for _, group := range slices.AppendSeq([]Group{{scope: anywhere}, {scope: anywhere, terminating: true}}, maps.Keys(fresh.groups)) {
				for _, e := range fresh.Members(group) {
					want[membership{group, e}] = true
				}
			}
			caller := Locality{Node: "here", Zone: "a"}
			if !maps.Equal(told, want) || !reflect.DeepEqual(set.groups, fresh.groups) || set.Choose(caller) != fresh.Choose(caller) || set.ready != fresh.ready || len(set.claims) != len(fresh.claims) {
				t.Fatalf("seed %d, step %d: the deltas add up to %v and the set is %+v; from scratch it is %+v", seed, step, told, set, fresh)
			}
		}
	}
}

func TestOnlyPlaintextHTTPIsParsed(t *testing.T) {
	for want, appProtocols := range map[endpoints.Protocol][]string{
		endpoints.ProtocolAuto:  {""},
		endpoints.ProtocolHTTP:  {"http", "HTTP", "kubernetes.io/ws"},
		endpoints.ProtocolHTTP2: {"grpc", "kubernetes.io/h2c"},
		endpoints.ProtocolTCP:   {"https", "tcp", "kubernetes.io/wss", "mysql", "example.com/http"},
	} {
		for _, appProtocol := range appProtocols {
			service := NewServiceInfo(decode[corev1.Service](t, fmt.Sprintf("spec: {ports: [{name: http, port: 80, protocol: TCP, appProtocol: %q}]}", appProtocol)))
			if got := service.Ports[0].Protocol; got != want {
				t.Errorf("%q gives %s, want %s", appProtocol, got, want)
			}
		}
	}
}

func TestNamesCreateNoRoute(t *testing.T) {
	if got := NewServiceInfo(decode[corev1.Service](t, "spec: {type: ExternalName, externalName: example.test, ports: [{port: 443, protocol: TCP}]}")); got != nil {
		t.Errorf("an alias gives %+v", got)
	}
	if got := slice(t, "web", "addressType: FQDN, endpoints: [{addresses: [example.test]}]"); got != nil {
		t.Errorf("a slice of names gives %+v", got)
	}
}

func TestPodBehindSeveralServicesGetsTheSameOneInAnyOrder(t *testing.T) {
	const pod = "ports: [{port: 8080}], endpoints: [{addresses: [10.0.0.1], conditions: {ready: false}, targetRef: {kind: Pod, uid: a}}]"
	services := map[types.NamespacedName]*ServiceInfo{}
	var ranked []*Slice
	add := func(name string, created int64, protocol endpoints.Protocol, fields string) {
		key := types.NamespacedName{Name: name}
		services[key] = &ServiceInfo{Name: key, Created: time.Unix(created, 0), Ports: []Port{{Number: 80, Protocol: protocol}}}
		ranked = append(ranked, slice(t, name, fields))
	}
	add("declared", 9, endpoints.ProtocolTCP, pod)
	add("with-policy", 8, endpoints.ProtocolAuto, pod)
	add("older", 2, endpoints.ProtocolAuto, pod)
	add("newer-a", 3, endpoints.ProtocolAuto, pod)
	add("newer-b", 3, endpoints.ProtocolAuto, pod)
	add("by-hand", 1, endpoints.ProtocolHTTP, "ports: [{port: 8080}], endpoints: [{addresses: [10.0.0.1]}]")
	byName := func(name types.NamespacedName) *ServiceInfo { return services[name] }
	hasPolicy := func(s *ServiceInfo, _ Port) bool { return s.Name.Name == "with-policy" }

	if got, ok := FindDirect(netip.MustParseAddrPort("10.0.0.1:80"), ranked, byName, hasPolicy); ok {
		t.Errorf("the Service's own port number leads to %+v", got)
	}
	for i, want := range ranked {
		reversed := slices.Clone(ranked[i:])
		slices.Reverse(reversed)
		for _, order := range [][]*Slice{ranked[i:], reversed} {
			if got, ok := FindDirect(netip.MustParseAddrPort("10.0.0.1:8080"), order, byName, hasPolicy); !ok || got.Service.Name != want.Service {
				t.Errorf("got %+v, want %s", got.Service, want.Service)
			}
		}
	}
}
