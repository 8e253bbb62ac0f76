//go:build e2e

package upgrade

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// Two old sidecars are among the pairs, to show that what is asked is what the release does.
func TestReleasedAndNewSidecarsCallEachOther(t *testing.T) {
	n := newNode(t)
	callers := []*pod{n.addPod(callerAccount, oldBuild), n.addPod(callerAccount, newBuild)}
	servers := []*pod{n.addPod(serverAccount, oldBuild), n.addPod(serverAccount, newBuild)}
	for _, server := range servers {
		for _, k := range kinds() {
			go k.serve(server.listen(t, fmt.Sprint(":", k.port(open))), server.name)
			go k.serve(server.listen(t, fmt.Sprint(":", k.port(denied))), server.name)
		}
	}
	for _, caller := range callers {
		for _, k := range kinds() {
			c := calls{kind: k, from: caller}
			for i, server := range servers {
				t.Run(fmt.Sprintf("%s to %s/%s", caller.name, server.name, k.name), func(t *testing.T) {
					t.Run("texts arrive whole", func(t *testing.T) { c.arriveWhole(t, server) })
					t.Run("caller is denied", func(t *testing.T) { c.areDenied(t, server) })
					t.Run("application is not listening", func(t *testing.T) { c.goElsewhere(t, server, servers[1-i]) })
					if k.opaque {
						c.endAsTheyWereEnded(t, server)
					}
				})
			}
			t.Run(fmt.Sprintf("%s to both/%s", caller.name, k.name), func(t *testing.T) { c.reachEach(t, servers) })
			// The release ignores the balancer, and these calls have no key.
			c.policy = [][2]string{{"balancer.algorithm", "ConsistentHash"}, {"balancer.hashHeader", "x-user"}}
			t.Run(fmt.Sprintf("%s under a consistent hash/%s", caller.name, k.name), func(t *testing.T) {
				_, client := c.to(t, endpoint{servers[0], open}, endpoint{servers[1], open})
				echo(t, client, smallText)
			})
			if t.Failed() {
				return // sidecars that hang would cost every other case its whole patience
			}
		}
	}
	for _, p := range append(callers, servers...) {
		if panics := p.count(t, "weir_panics_total", nil); panics > 0 {
			t.Errorf("the sidecar of %s has had %d panics", p.name, panics)
		}
	}
	upgradeAndRollBack(t, callers, servers[0])
}

// upgradeAndRollBack shows that callers do not hold an endpoint to the release that they first met there.
func upgradeAndRollBack(t *testing.T, callers []*pod, server *pod) {
	var clients []client
	var names []string
	for _, caller := range callers {
		for _, k := range kinds() {
			_, client := calls{kind: k, from: caller}.to(t, endpoint{server, open})
			echo(t, client, smallText)
			clients, names = append(clients, client), append(names, caller.name+"/"+k.name)
		}
	}
	for _, b := range []build{newBuild, oldBuild} {
		server.sidecar.Kill()
		server.startSidecar(b)
		for i, client := range clients {
			t.Run(fmt.Sprintf("sidecar replaced by the %s/%s", b, names[i]), func(t *testing.T) { echo(t, client, smallText) })
		}
	}
}

// calls are those of one kind from one pod.
type calls struct {
	kind
	from *pod
	// policy is as for [discovery.addService].
	policy [][2]string
}

// to makes a Service, so that no other test's connections or failures bear on these calls.
func (c calls) to(t *testing.T, endpoints ...endpoint) (service, client) {
	s := c.from.node.addService(c.kind, c.policy, endpoints...)
	client := c.connect(c.from, s.address)
	t.Cleanup(func() { _ = client.Close() })
	return s, client
}

const smallText = 100

// newText begins as no HTTP request does, and no part of it is like another.
func newText(size int) string {
	random := make([]byte, size/2)
	rand.Read(random)
	return "\x00" + hex.EncodeToString(random)
}

// echo makes a call that must succeed, and returns the name of the pod that answered.
func echo(t *testing.T, c client, size int) (pod string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	text := newText(size)
	reply, err := c.call(ctx, text)
	pod, echoed, _ := strings.Cut(reply, "\n")
	if err != nil || echoed != text {
		t.Errorf("sent %d bytes, and got %d, %.60q: %v", len(text), len(echoed), reply, err)
	}
	return pod
}

func (c calls) arriveWhole(t *testing.T, server *pod) {
	_, client := c.to(t, endpoint{server, open})
	for _, size := range []int{smallText, c.largest, smallText} {
		echo(t, client, size)
	}
	var together sync.WaitGroup
	for range 8 {
		together.Go(func() { echo(t, client, 20<<10) })
	}
	together.Wait()
}

func (c calls) areDenied(t *testing.T, server *pod) {
	_, client := c.to(t, endpoint{server, denied})
	ctx, cancel := context.WithTimeout(t.Context(), proc.Patience)
	defer cancel()
	if reply, err := client.call(ctx, newText(smallText)); reply != "" || !c.isDenial(err) {
		t.Errorf("got %q, %v", reply, err)
	}
}

func (c calls) goElsewhere(t *testing.T, deaf, other *pod) {
	s, client := c.to(t, endpoint{deaf, closed}, endpoint{other, open})
	for range 3 {
		if got := echo(t, client, smallText); got != other.name {
			t.Errorf("%q answered", got)
		}
	}
	if c.from.count(t, "weir_retries_total", model.LabelSet{"service": model.LabelValue(s.name)}) == 0 {
		t.Errorf("no call was sent to %s first", deaf.name)
	}
}

func (c calls) reachEach(t *testing.T, servers []*pod) {
	_, client := c.to(t, endpoint{servers[0], open}, endpoint{servers[1], open})
	answered := map[string]int{}
	for range 6 {
		answered[echo(t, client, smallText)]++
	}
	if answered[servers[0].name] == 0 || answered[servers[1].name] == 0 {
		t.Errorf("the answers came from %v", answered)
	}
}
