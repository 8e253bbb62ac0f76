package main

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/internal/debugapi"
)

// replies is n of them, the last 9 s ago.
func replies(n int, latency float64) debugapi.Measured {
	return debugapi.Measured{
		Count: uint64(n), Buckets: []debugapi.Bucket{{UpTo: latency, Count: uint64(n)}},
		Recent: slices.Repeat([]debugapi.Reply{{Age: 9.5 + latency, Latency: latency}}, min(n, 16)),
	}
}

func TestPodsAreComparedWithinTheirWorkloadAndNoneVanishes(t *testing.T) {
	m := measurement{states: map[string]*debugapi.State{}}
	for name, measured := range map[string]debugapi.Measured{"cart-a": replies(500, 0.001), "cart-b": replies(2, 0.7), "cart-c": {}, "report-a": replies(500, 5)} {
		owner, _, _ := strings.Cut(name, "-")
		m.pods = append(m.pods, corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: name, OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: owner, Controller: new(true)}},
		}})
		if measured.Count > 0 {
			m.states["shop/"+name] = &debugapi.State{Ports: []debugapi.Port{{Port: 80, Measured: measured}}}
		}
	}
	const want = `cart-a:80 .* 1.0ms +9s +-\n.*cart-b:80 .* 700ms SLOW +9s +-\n.*cart-c:80 .* - +- +-\n.*report-a:80 .* 5.0s +9s +-\n\nSlow: pod shop/cart-b took 700ms [^\n]*\n$`
	if got := newPodsReport(m).String(); !regexp.MustCompile(want).MatchString(got) {
		t.Errorf("got\n%s", got)
	}
}

func TestCallersThatEachMetASlowEndpointOnceFindItTogether(t *testing.T) {
	quick, slow := netip.MustParseAddrPort("10.0.0.1:80"), netip.MustParseAddrPort("10.0.0.2:80")
	state := stateWith()
	address := debugapi.Address{Endpoints: []debugapi.Endpoint{{Address: quick, Measured: new(replies(100, 0.001))}, {Address: slow, Measured: new(replies(1, 0.7))}}}
	state.Services[0].Addresses = []debugapi.Address{address, address} // as its cluster IP and its node port are
	if got := stat.SlowEndpoints(map[string]*debugapi.State{"a": state}); len(got) != 0 {
		t.Errorf("one slow reply gives %+v", got)
	}
	if got := stat.SlowEndpoints(map[string]*debugapi.State{"a": state, "b": state}); len(got) != 1 || got[0].Address != slow || got[0].SlowReplies != 2 {
		t.Errorf("got %+v", got)
	}
}
