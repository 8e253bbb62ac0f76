//go:build linux

package standalone

import (
	"fmt"
	"net"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

func TestProxiesWithTheSameEndpointsInAnyOrderAgreeOnEachKey(t *testing.T) {
	const file = `
services:
  - name: cart
    listen: %s
    endpoints: [%s, %s, %s]
    policy:
      balancer: {algorithm: ConsistentHash, hashHeader: X-User-Id}
`
	one := newRig(t)
	other := *one
	other.admin, other.listen = one.freeAddress(), one.freeAddress()
	servers := []*httptest.Server{one.namedServer("a"), one.namedServer("b"), one.namedServer("c")}
	var clients []client
	for r, order := range map[*rig][3]int{one: {0, 1, 2}, &other: {2, 0, 1}} {
		address := func(i int) net.Addr { return servers[order[i]].Listener.Addr() }
		r.file = r.group.Path(fmt.Sprint(r.listen.Port(), ".yaml"))
		r.startFile(fmt.Sprintf(file, r.listen, address(0), address(1), address(2)))
		for _, c := range r.clients() {
			clients = append(clients, c)
		}
	}
	// The ports differ from run to run. These many keys leave a server out once in 10^10 runs.
	places := func() (names []string) {
		for key := range 60 {
			for i, call := range clients {
				name, _, _ := strings.Cut(call("/shop.Cart/Get", "x-user-id", fmt.Sprint(key)), " ")
				if i == 0 {
					names = append(names, name)
				} else if name != names[key] {
					t.Fatalf("key %d went to %s and to %s", key, names[key], name)
				}
			}
		}
		return names
	}
	before := places()
	if got := slices.Compact(slices.Sorted(slices.Values(before))); !slices.Equal(got, []string{"a", "b", "c"}) {
		t.Fatalf("the answers came from %v", got)
	}

	must(t, servers[0].Config.Close())
	for key, name := range places() {
		if name != "b" && name != "c" || before[key] != "a" && name != before[key] {
			t.Errorf("with a gone, key %d went from %s to %s", key, before[key], name)
		}
	}
}
