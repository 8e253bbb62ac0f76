package controller

import (
	"log/slog"
	"net/netip"
	"slices"
	"strconv"
	"testing"

	"github.com/weirmesh/weir/endpoints"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

// The controller's tests run the client against the real server.

func TestClientUsesWhatItKnowsOfALaterControllersUpdate(t *testing.T) {
	service := decodeService(&discoveryv1.Service{
		Protocol: 99,
		Policy: []*discoveryv1.Setting{
			{Field: "pool.future", Value: "1"},
			{Field: "balancer.algorithm", Value: "Future", Origin: "port"},
			{Field: "pool.maxConnections", Value: "20", Origin: "chart"},
			{Field: "pool.maxConnections", Value: "10", Origin: "port"},
		},
	}, new(policyDecoder), slog.New(slog.DiscardHandler))
	if service.Protocol != endpoints.ProtocolTCP || service.Policy.Pool.MaxConnections != 10 || service.Policy.Balancer.Algorithm != endpoints.PeakEWMA {
		t.Errorf("got %+v, want a tunnel with the one known setting", service)
	}
	if len(service.Origins) != 1 || service.Origins["pool.maxConnections"] != "port" {
		t.Errorf("the origins are %v, want that of the one setting in force", service.Origins)
	}
	known := netip.MustParseAddrPort("10.0.0.1:80")
	got := appendEndpoints(nil, []*discoveryv1.Endpoint{{Uid: "no address"}, {Address: discoveryv1.NewAddress(known)}})
	if len(got) != 1 || got[0].Address != known {
		t.Errorf("got %v, want only %s", got, known)
	}
}

func TestEachUpdateHasItsOwnPolicy(t *testing.T) {
	var policies policyDecoder
	for _, c := range []struct {
		status int
		origin string
	}{{502, "chart"}, {502, "chart"}, {503, "chart"}, {503, "port"}} {
		policy, origins, err := policies.decode([]*discoveryv1.Setting{{Field: "retries.onStatus", Value: strconv.Itoa(c.status), Origin: c.origin}})
		if err != nil || !slices.Equal(policy.Retries.OnStatus, []int{c.status}) || origins["retries.onStatus"] != c.origin {
			t.Fatalf("%+v gives %v from %v (%v)", c, policy.Retries.OnStatus, origins, err)
		}
		clear(policy.Retries.OnStatus)
		clear(origins)
	}
	if policy, origins, _ := policies.decode(nil); policy.Retries.OnStatus != nil || origins != nil {
		t.Errorf("no setting gives %v from %v", policy.Retries.OnStatus, origins)
	}
}

func TestSubscriptionsDoNotPileUpWithoutAController(t *testing.T) {
	s := newSubscriptions()
	kept := netip.MustParseAddrPort("10.0.0.1:1")
	s.add(target{address: kept})
	first := s.flush().GetSubscribe()[0].GetId()
	for port := range uint16(1000) {
		passing := netip.AddrPortFrom(kept.Addr(), port+2)
		s.add(target{address: passing})
		s.remove(target{address: passing})
		s.add(target{address: kept})
	}
	if request := s.flush(); len(request.GetSubscribe()) != 1 || len(request.GetUnsubscribe()) != 1 || request.GetUnsubscribe()[0] != first {
		t.Errorf("got %v, want the first subscription replaced by one other", request)
	}
	if _, ok := s.find(first); ok {
		t.Error("updates for the replaced subscription would be delivered")
	}
}
