package pool_test

import (
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
	"github.com/weirmesh/weir/endpoints"
)

const (
	keyedGet  = "GET / HTTP/1.1\r\nHost: test\r\nCookie: theme=dark; id=42\r\n\r\n"
	keyedCall = " :method=GET :scheme=http :path=/ :authority=test cookie=theme=dark cookie=id=42 end"
)

func stickyService(t *testing.T) (*rig.Rig, *rig.Listener, []*rig.Endpoint) {
	t.Helper()
	r := rig.New(t, rig.Config{})
	all := []*rig.Endpoint{r.Endpoint(), r.Endpoint(), r.Endpoint()}
	return r, r.Service(endpoints.ProtocolAuto, "balancer.algorithm=ConsistentHash balancer.hashCookie=id", all...), all
}

func TestRequestWithAKeyAllocatesNothing(t *testing.T) {
	r, service, all := stickyService(t)
	caller := service.Call(keyedGet)
	_, server := r.AcceptAny(all...)
	server.Expect(keyedGet)
	server.Relay(rig.OK("a"), caller)
	pass := func(message []byte, from, to *rig.Peer) {
		if _, err := from.Offer(message); err != nil {
			t.Fatal(err)
		}
		to.Await(func() bool { return len(to.In) >= len(message) })
		to.In = to.In[:0]
	}
	request, reply := []byte(keyedGet), []byte(rig.OK("a"))
	if n := rig.Allocations(func() {
		for range 200 {
			pass(request, caller, server)
			pass(reply, server, caller)
		}
	}); n != 0 {
		t.Errorf("200 requests made %d allocations", n)
	}
}

func TestKeyStaysWhenItsRequestCrossesAnIdleClose(t *testing.T) {
	r, service, all := stickyService(t)
	caller := service.Call(keyedGet)
	own, server := r.AcceptAny(all...)
	server.Expect(keyedGet)
	server.Relay(rig.OK("a"), caller)
	caller.Relay(keyedGet, server)
	server.Close()
	if again, _ := r.AcceptAny(all...); again != own {
		t.Error("the request went to another endpoint")
	}
}

func TestKeyStaysWhenItsEndpointRenewsAnHTTP2Connection(t *testing.T) {
	r, service, all := stickyService(t)
	caller := service.Dial().Client()
	caller.Say("headers 1" + keyedCall)
	own, conn := r.AcceptAny(all...)
	server := conn.Server()
	server.Hear("headers 1" + keyedCall)
	server.Pass(caller, "headers 1 :status=200 end")
	caller.Pass(server, "headers 3"+keyedCall)
	server.Say("goaway 1 NO_ERROR")
	own.Accept().Server().Hear("headers 1" + keyedCall) // the caller's probe may dial any other
}
