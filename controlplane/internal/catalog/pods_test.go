package catalog

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/mesh"
)

// pod has the IP of podAddr(n). With an identity it is meshed.
func pod(uid string, n int, identity string) *backends.Pod {
	p := &backends.Pod{Name: named(uid), UID: uid, IPs: []netip.Addr{podAddr(n).Addr()}}
	if identity != "" {
		p.Sidecar = &backends.Sidecar{Identity: identity}
	}
	return p
}

func setPod(c *Catalog, p *backends.Pod) { c.SetPod(p.Name, p) }

// selected is a slice as Kubernetes keeps it for a selector.
func selected(pods ...int) *backends.Slice {
	s := slice("web", pods...)
	s.OfPods = true
	return s
}

func TestEndpointIsHeldBackUntilItsPodIsKnown(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	setPod(c, pod("1", 1, ""))
	setPod(c, pod("former", 2, ""))
	c.SetSlice(named("a"), selected(1, 2))
	balanced, direct := subscribe(t, c, clusterAddr), subscribe(t, c, podAddr(2))
	expect(t, balanced, "web snapshot +1")
	expect(t, direct, "web snapshot")

	c.SetPod(named("former"), nil)
	setPod(c, pod("2", 2, "@web"))
	expect(t, balanced, "web +2@web")
	expect(t, direct, "web snapshot +2@web")

	relabelled := pod("2", 2, "@web")
	relabelled.Labels = backends.NewLabels(map[string]string{"a": "b"})
	setPod(c, relabelled)
	expect(t, balanced, "")
	expect(t, direct, "")

	c.SetPod(named("2"), nil)
	expect(t, balanced, "web -2@web")
	expect(t, direct, "web snapshot")
	c.SetSlice(named("a"), selected(1))
	expect(t, balanced, "")
	expect(t, direct, "unclaimed snapshot")
}

func TestHandWrittenSliceNeedsNoPodButTakesTheIdentityOfOne(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), slice("web", 1))
	s := subscribe(t, c, clusterAddr)
	expect(t, s, "web snapshot +1")
	setPod(c, pod("any", 1, "@any"))
	expect(t, s, "web +1@any -1")
}

func TestReusedIPLeadsToTheLivePodThatOwnsIt(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	old, leaving := pod("1", 1, "@old"), selected(1)
	old.Terminating, leaving.Members[0].Terminating = true, true
	setPod(c, old)
	c.SetSlice(named("a"), leaving)
	s := subscribe(t, c, podAddr(1))
	expect(t, s, "web snapshot +1@old")

	setPod(c, pod("second", 1, "@second"))
	expect(t, s, "none timeouts.connect=0s snapshot +second@second")
	unmeshed := pod("third", 1, "")
	unmeshed.Created = time.Now()
	setPod(c, unmeshed)
	expect(t, s, "none snapshot")
}

func TestPortThatTheSidecarSkipsHasNoIdentity(t *testing.T) {
	c := New(Config{})
	p := pod("1", 1, "@web")
	p.Sidecar.Inbound = mesh.InboundPortsOf([]string{mesh.SkipInboundFlag, "8080"})
	setPod(c, p)
	expect(t, subscribe(t, c, podAddr(1)), "none snapshot")
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), selected(1))
	expect(t, subscribe(t, c, clusterAddr), "web snapshot +1")
}

func TestPodGetsRulesOnceKnownAndProtocolsFromItsOwnNamespace(t *testing.T) {
	c := New(Config{Strict: true})
	s := c.Open(Caller{Pod: named("1"), UID: "1"})
	defer s.Close()
	if got := s.TakeInbound(); got != nil {
		t.Fatalf("an unknown pod gets %v", got)
	}
	unreported := pod("1", 1, "@web")
	unreported.IPs = nil
	setPod(c, unreported)
	if got := s.TakeInbound(); got != nil {
		t.Fatalf("a pod that has not reported its IP gets %v", got)
	}
	setPod(c, pod("1", 1, "@web"))
	if got := s.TakeInbound(); !got.GetMeshStrict() || !got.GetDefaultRule().GetStrict() {
		t.Fatalf("got %v, want the mesh-wide default", got)
	}

	declare := func(namespace string) {
		web, members := service("web"), slice("web", 1)
		web.Name.Namespace, members.Service.Namespace, web.Ports[0].Protocol = namespace, namespace, endpoints.ProtocolTCP
		c.SetSlice(web.Name, members)
		c.SetService(web.Name, web)
	}
	declare("elsewhere")
	if got := s.TakeInbound(); got != nil {
		t.Errorf("another namespace's Service gives %v", got)
	}
	declare("")
	if got := s.TakeInbound(); got.GetProtocols()[8080] != wireProtocols[endpoints.ProtocolTCP] {
		t.Errorf("its own namespace's gives %v", got)
	}
}

func TestSliceChangeWakesOnlyThePodsThatItConcerns(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	sessions := map[int]*Session{}
	for n := 1; n <= 3; n++ {
		p := pod(fmt.Sprint(n), n, "@web")
		setPod(c, p)
		sessions[n] = c.Open(Caller{Pod: p.Name, UID: p.UID})
		defer sessions[n].Close()
	}
	change := func(next *backends.Slice, want ...int) {
		t.Helper()
		c.SetSlice(named("a"), next)
		for n, s := range sessions {
			select {
			case <-s.News():
				if !slices.Contains(want, n) {
					t.Errorf("pod %d was woken, want only %v", n, want)
				}
			default:
				if slices.Contains(want, n) {
					t.Errorf("pod %d was not woken", n)
				}
			}
		}
	}
	change(selected(1, 2), 1, 2, 3) // 3 for its new session
	change(selected(3, 2), 1, 3)
	change(selected(2, 3))
	moved := selected(2, 3)
	moved.Ports[""]++
	change(moved, 2, 3)
	change(selected(3), 2, 3)
	change(nil, 1, 2, 3) // the Service has no endpoints now
}

func TestOnlyAPodsOwnIPWithNoSidecarIsAnUnmeshedPods(t *testing.T) {
	onHost := pod("1", 1, "")
	onHost.HostNetwork = true
	leaving := pod("1", 1, "")
	leaving.Terminating = true
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	c.SetSlice(named("a"), slice("web", 1))
	for name, tc := range map[string]struct {
		pod  *backends.Pod
		want bool
	}{
		"unmeshed":                 {pod("1", 1, ""), true},
		"unmeshed and terminating": {leaving, true},
		"meshed":                   {pod("1", 1, "@1"), false},
		"on the host's network":    {onHost, false},
		"of another cluster":       {nil, false},
	} {
		c.SetPod(named("1"), tc.pod)
		for _, addr := range []netip.AddrPort{clusterAddr, podAddr(1), netip.AddrPortFrom(podAddr(1).Addr(), 9)} {
			update := subscribe(t, c, addr).Take()[0]
			got := update.GetUnmeshedPod()
			if update.GetService() != nil {
				got = update.GetAdded()[0].GetUnmeshedPod()
			}
			if got != tc.want {
				t.Errorf("for a pod that is %s, %s has %v", name, addr, update)
			}
		}
	}
}
