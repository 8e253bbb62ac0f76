package catalog

import (
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmesh/weir/controlplane/internal/backends"
)

func prefixes(texts ...string) []netip.Prefix { return backends.ParsePrefixes(texts) }

// starting is a meshed pod that has a node and has reported no IP.
func starting(uid string) *backends.Pod {
	p := pod(uid, 0, "@"+uid)
	p.Node, p.IPs = "node", nil
	return p
}

func confirm(t *testing.T, c *Catalog, addr netip.AddrPort) *Session {
	t.Helper()
	s := c.Open(Caller{})
	t.Cleanup(s.Close)
	if err := s.Confirm(1, addr); err != nil {
		t.Fatal(err)
	}
	return s
}

func TestClusterIPIsReservedUntilItsServiceAndPortAreKnown(t *testing.T) {
	c := New(Config{})
	c.SetServiceRanges("kubernetes", prefixes("10.96.0.0/16"))
	s, otherPort := subscribe(t, c, clusterAddr), subscribe(t, c, netip.AddrPortFrom(clusterAddr.Addr(), 81))
	expect(t, s, "reserved snapshot")
	c.SetService(named("web"), service("web"))
	expect(t, s, "web snapshot")
	expect(t, otherPort, "reserved snapshot")
	c.SetService(named("web"), nil)
	expect(t, s, "reserved snapshot")
}

func TestIPInANodesRangeIsReservedUntilAPodReportsIt(t *testing.T) {
	c := New(Config{})
	c.SetNode("node", node(t, "{metadata: {name: node}, spec: {podCIDRs: [10.0.0.0/24]}}"))
	s := subscribe(t, c, podAddr(7))
	expect(t, s, "reserved snapshot")
	expect(t, subscribe(t, c, podAddr(1)), "unclaimed snapshot") // which may be the node's bridge
	setPod(c, pod("plain", 7, ""))
	expect(t, s, "none snapshot")
	leaving := pod("plain", 7, "")
	leaving.Terminating = true
	setPod(c, leaving)
	expect(t, s, "unclaimed snapshot")
	c.SetPod(leaving.Name, nil)
	expect(t, s, "reserved snapshot")
}

func TestConfirmationWaitsForThePodsThatWereStarting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		setPod(c, pod("neighbour", 1, ""))
		database, reused := podAddr(500), podAddr(2)
		expect(t, subscribe(t, c, database), "unclaimed snapshot")
		expect(t, confirm(t, c, database), "confirmed snapshot")

		setPod(c, starting("new"))
		toDatabase, toPod := confirm(t, c, database), confirm(t, c, reused)
		time.Sleep(time.Second)
		setPod(c, starting("later"))
		expect(t, toDatabase, "")
		expect(t, toPod, "")
		setPod(c, pod("new", 2, "@new"))
		expect(t, toDatabase, "confirmed snapshot")
		expect(t, toPod, "none timeouts.connect=0s snapshot +new@new")
	})
}

func TestPodThatIsStuckStartingKeepsNobodyFromADatabase(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := New(Config{})
		setPod(c, pod("neighbour", 1, ""))
		setPod(c, starting("stuck"))
		s := confirm(t, c, podAddr(500))
		time.Sleep(reportLag - time.Millisecond)
		expect(t, s, "")
		time.Sleep(time.Millisecond)
		synctest.Wait()
		expect(t, s, "confirmed snapshot")
		time.Sleep(stuckAfter)
		expect(t, confirm(t, c, podAddr(500)), "confirmed snapshot")
	})
}

func TestConfirmationEndsWithThePodThatHadTheIP(t *testing.T) {
	c := New(Config{})
	setPod(c, pod("neighbour", 1, ""))
	leaving := pod("leaving", 2, "")
	leaving.Terminating = true
	setPod(c, leaving)
	s := confirm(t, c, podAddr(2))
	expect(t, s, "confirmed snapshot")
	c.SetPod(leaving.Name, nil)
	expect(t, s, "unclaimed snapshot")
}

func TestUnmeshedEndpointIsHeldBackOnceAMeshedPodHasItsIP(t *testing.T) {
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	setPod(c, pod("1", 1, ""))
	c.SetSlice(named("a"), selected(1))
	balanced, direct := subscribe(t, c, clusterAddr), subscribe(t, c, podAddr(1))
	expect(t, balanced, "web snapshot +1")
	successor := pod("successor", 1, "@other")
	successor.Created = time.Now()
	setPod(c, successor)
	expect(t, balanced, "web snapshot")
	expect(t, direct, "none timeouts.connect=0s snapshot +successor@other")
}

func TestHandWrittenSliceHoldsBackWhatMayBeAnUnreportedPod(t *testing.T) {
	const inRange, namedPod, database = 7, 300, 500
	c := New(Config{})
	c.SetService(named("web"), service("web"))
	setPod(c, starting("300"))
	c.SetSlice(named("a"), slice("web", inRange, namedPod, database))
	c.SetNode("node", node(t, "{metadata: {name: node}, spec: {podCIDRs: [10.0.0.0/24]}}"))
	s := subscribe(t, c, clusterAddr)
	expect(t, s, "web snapshot +500")
	setPod(c, pod("any", inRange, "@any"))
	setPod(c, pod("300", namedPod, "@named"))
	expect(t, s, "web +300@named +7@any")
}
