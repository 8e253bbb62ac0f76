package main

import (
	"encoding/json"
	"net/netip"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/internal/debugapi"
)

func TestTextFromTrafficStaysText(t *testing.T) {
	const path = "/é\x1b[2J\r\n\u009b\x7f\u202e\U000e0041"
	event, _ := json.Marshal(debugapi.Event{Method: "GET", Path: path, Dropped: 7})
	for asJSON, want := range map[jsonFlag]string{
		false: `GET /é\x1b[2J\r\n\u009b\x7f\u202e\U000e0041` + "\n",
		true:  `"/é\u001b[2J\r\n\u009b\u007f\u202e\udb40\udc41"`,
	} {
		var out strings.Builder
		cmd := new(cobra.Command)
		cmd.SetOut(&out)
		err := printEvents(&options{json: asJSON}, cmd, strings.NewReader(string(event)+"\n{\"ti"), 0)
		if got := out.String(); !strings.Contains(got, want) || !strings.Contains(got, "dropped") {
			t.Errorf("got %q, want %q and the count of lost events", got, want)
		}
		if err == nil || !strings.Contains(err.Error(), "broke off") {
			t.Errorf("the stream was cut short, and the error is %v", err)
		}
	}
}

func TestTapLineShowsWhoCalledAndHowItEnded(t *testing.T) {
	address := netip.MustParseAddr("10.0.0.9")
	inbound := debugapi.ServiceID{Direction: debugapi.Inbound, Port: 8080}
	for want, e := range map[string]debugapi.Event{
		"inbound :8080 200 702ms broken from=10.0.0.9 workload=shop/web account=shop/front mtls body=700ms error=connection_lost http1 GET /a": {
			ServiceID: inbound, Caller: debugapi.Caller{Address: address, TLS: true, Namespace: "shop", Account: "front", Workload: "web"},
			Protocol: "http1", Method: "GET", Path: "/a", Outcome: "broken", Status: 200, Cause: "connection_lost", Duration: 0.002, BodyTime: 0.7, Total: 0.702,
		},
		"inbound :8080 - 2.0ms closed from=10.0.0.9 plaintext body=3.0s bytes=4/5 tcp": {
			ServiceID: inbound, Caller: debugapi.Caller{Address: address}, Protocol: "tcp", Outcome: "completed", Closing: true,
			Duration: 0.002, BodyTime: 3, Total: 3.002, RequestBytes: 4, ReplyBytes: 5,
		},
		"outbound shop/cart-v2:80 200 2.0ms route=cart/items trace=ab http1": {
			ServiceID: debugapi.ServiceID{Direction: debugapi.Outbound, Namespace: "shop", Name: "cart-v2", Port: 80},
			Route:     debugapi.Route{Name: "HTTPRoute shop/cart", Rule: "items"}, Protocol: "http1", Status: 200, Duration: 0.002, TraceID: "ab",
		},
	} {
		if _, got, _ := strings.Cut(tapEvent{e}.String(), " "); got != want+"\n" {
			t.Errorf("got  %swant %s", got, want)
		}
	}
}
