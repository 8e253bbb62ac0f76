package h2relay_test

import (
	"bytes"
	"fmt"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

// A field that HPACK's table does not hold costs a string, so these repeat.
func TestSteadyStateCallAllocatesNothing(t *testing.T) {
	const calls = 500
	request := func(id int) []string { return []string{rpc(id), fmt.Sprintf("data %d question end", id)} }
	reply := func(id int) []string {
		return []string{fmt.Sprintf("headers %d :status=200", id), fmt.Sprintf("data %d answer", id), fmt.Sprintf("headers %d grpc-status=0 end", id)}
	}
	s := newScene(t, "")
	server := s.begin(request(1)...)
	server.Pass(s.caller, reply(1)...)
	s.caller.Flush() // its answer to the SETTINGS

	var messages [][]byte
	for id := 3; len(messages) < 4*calls; id += 2 { // Allocations has a run to warm up
		s.caller.Write(request(id)...)
		server.Write(reply(id)...)
		messages = append(messages, bytes.Clone(s.caller.Unsent()), bytes.Clone(server.Unsent()))
	}
	pass := func(from, to *rig.H2) {
		message := messages[0]
		if _, err := from.Offer(message); err != nil {
			t.Fatal(err)
		}
		messages, to.In = messages[1:], to.In[:0]
		to.Await(func() bool { return len(to.In) >= len(message) })
		if !bytes.Equal(to.In, message) {
			t.Fatalf("received %q, want %q", to.In, message)
		}
	}
	if n := rig.Allocations(func() {
		for range calls {
			pass(s.caller, server)
			pass(server, s.caller)
		}
	}); n != 0 {
		t.Errorf("%d calls made %v allocations", calls, n)
	}
}
