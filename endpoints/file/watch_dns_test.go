package file

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	miekg "github.com/miekg/dns"

	"github.com/weirmesh/weir/endpoints/dns"
)

// nameServer is a DNS server on loopback whose zone a test edits.
type nameServer struct {
	t        *testing.T
	resolver *net.Resolver

	mu      sync.Mutex
	zone    map[string]zoneEntry
	queries map[string]int
}

type zoneEntry struct {
	addresses string // separated by spaces
	failType  uint16 // queries of this type get SERVFAIL; TypeANY means all
	silent    bool
}

func startNameServer(t *testing.T, zone map[string]zoneEntry) *nameServer {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	s := &nameServer{t: t, zone: zone, queries: make(map[string]int)}
	s.resolver = &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "udp", conn.LocalAddr().String())
	}}
	started, done := make(chan struct{}), make(chan error)
	server := &miekg.Server{PacketConn: conn, Handler: s, NotifyStartedFunc: func() { close(started) }}
	go func() { done <- server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() {
		must(t, server.Shutdown())
		must(t, <-done)
	})
	return s
}

func (s *nameServer) ServeDNS(w miekg.ResponseWriter, query *miekg.Msg) {
	q := query.Question[0]
	s.mu.Lock()
	entry, exists := s.zone[q.Name]
	s.queries[q.Name]++
	s.mu.Unlock()

	reply := new(miekg.Msg).SetReply(query)
	reply.Authoritative = true
	switch {
	case entry.silent:
		return
	case !exists:
		reply.Rcode = miekg.RcodeNameError
	case entry.failType == q.Qtype || entry.failType == miekg.TypeANY:
		reply.Rcode = miekg.RcodeServerFailure
	default:
		header := miekg.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: miekg.ClassINET}
		for text := range strings.FieldsSeq(entry.addresses) {
			switch ip := netip.MustParseAddr(text); {
			case ip.Is4() && q.Qtype == miekg.TypeA:
				reply.Answer = append(reply.Answer, &miekg.A{Hdr: header, A: ip.AsSlice()})
			case ip.Is6() && q.Qtype == miekg.TypeAAAA:
				reply.Answer = append(reply.Answer, &miekg.AAAA{Hdr: header, AAAA: ip.AsSlice()})
			}
		}
	}
	_ = w.WriteMsg(reply) // fails only while the test shuts down
}

func (s *nameServer) set(name string, entry zoneEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.zone[name] = entry
}

func (s *nameServer) remove(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.zone, name)
}

func (s *nameServer) asked(name string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queries[name]
}

// awaitLookups returns when so many more queries for name have come that
// several whole lookups must have ended, however the resolver repeats itself.
func (s *nameServer) awaitLookups(name string) {
	s.t.Helper()
	want := s.asked(name) + 60
	for deadline := time.Now().Add(testDeadline); s.asked(name) < want; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("%s is no longer looked up", name)
		}
	}
}

func fileWithEndpoints(list string) string {
	return fmt.Sprintf("services: [{name: web, listen: 127.0.0.1:8080, endpoints: [%s]}]", list)
}

func (s *nameServer) watch(list string, firstAnswer time.Duration) *watched {
	return startWatch(s.t, tempFile(s.t, fileWithEndpoints(list)), watchOptions{
		poll:        never,
		firstAnswer: firstAnswer,
		dns:         dns.Options{Resolver: s.resolver, Refresh: time.Millisecond, Retry: time.Millisecond},
	})
}

const webBatch = "127.0.0.1:8080 web/auto"

func TestEveryAddressOfANameIsAnEndpointOnce(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{"web.test.": {addresses: "127.0.0.3 ::1 127.0.0.2"}})
	w := s.watch("web.test.:1, web.test.:2, 127.0.0.2:1", never)
	w.wantBatch(webBatch + " 127.0.0.2:1 127.0.0.2:2 127.0.0.3:1 127.0.0.3:2 [::1]:1 [::1]:2")
}

func TestNewAnswerIsAppliedAndAReorderedOneIsNot(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{"web.test.": {addresses: "127.0.0.2 127.0.0.3"}})
	w := s.watch("web.test.:1", never)
	w.wantBatch(webBatch + " 127.0.0.2:1 127.0.0.3:1")
	s.set("web.test.", zoneEntry{addresses: "127.0.0.3 127.0.0.2"})
	s.awaitLookups("web.test.")
	s.set("web.test.", zoneEntry{addresses: "127.0.0.4"})
	w.wantBatch(webBatch + " 127.0.0.4:1")
}

func TestLastGoodAnswerOutlivesAFailure(t *testing.T) {
	for name, fail := range map[string]func(*nameServer){
		"server failure": func(s *nameServer) { s.set("web.test.", zoneEntry{failType: miekg.TypeANY}) },
		"no such name":   func(s *nameServer) { s.remove("web.test.") },
		"no records":     func(s *nameServer) { s.set("web.test.", zoneEntry{}) },
		"blocklisted":    func(s *nameServer) { s.set("web.test.", zoneEntry{addresses: "0.0.0.0"}) },
	} {
		t.Run(name, func(t *testing.T) {
			s := startNameServer(t, map[string]zoneEntry{"web.test.": {addresses: "127.0.0.2"}})
			w := s.watch("web.test.:1", never)
			w.wantBatch(webBatch + " 127.0.0.2:1")
			fail(s)
			w.wantLog("name does not resolve")
			s.awaitLookups("web.test.")
			if len(w.log) > 0 {
				t.Errorf("the outage was logged again: %s", <-w.log)
			}
			s.set("web.test.", zoneEntry{addresses: "127.0.0.3"})
			w.wantBatch(webBatch + " 127.0.0.3:1")
		})
	}
}

func TestFamilyIsKeptWhenItsQueryFailsAndDroppedWhenItHasNoRecords(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{"web.test.": {addresses: "127.0.0.2 ::1"}})
	w := s.watch("web.test.:1", never)
	w.wantBatch(webBatch + " 127.0.0.2:1 [::1]:1")
	s.set("web.test.", zoneEntry{addresses: "::1", failType: miekg.TypeA})
	s.awaitLookups("web.test.")
	if len(w.batches) > 0 {
		t.Fatalf("a failed query led to %s", <-w.batches)
	}
	s.set("web.test.", zoneEntry{addresses: "::1"})
	w.wantBatch(webBatch + " [::1]:1")
}

func TestNameThatDoesNotResolveAtStartIsRetried(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{})
	w := s.watch("web.test.:1", never)
	w.wantBatch(webBatch)
	w.wantLog("name does not resolve")
	s.set("web.test.", zoneEntry{addresses: "127.0.0.2"})
	w.wantBatch(webBatch + " 127.0.0.2:1")
}

func TestSilentNameHoldsUpNeitherTheStartNorOtherNames(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{"silent.test.": {silent: true}})
	w := s.watch("silent.test.:1, web.test.:1, 127.0.0.9:1", time.Millisecond)
	w.wantBatch(webBatch + " 127.0.0.9:1")
	s.set("web.test.", zoneEntry{addresses: "127.0.0.2"})
	w.wantBatch(webBatch + " 127.0.0.2:1 127.0.0.9:1")
}

func TestAddressThatLeadsBackToTheProxyIsLeftOut(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{"web.test.": {addresses: "127.0.0.1 127.0.0.2"}})
	w := s.watch("web.test.:8080", never)
	w.wantBatch(webBatch + " 127.0.0.2:8080")
	w.wantLog("name leads back to this proxy")
}

func TestEditToAnotherNameLeavesNoGapAndForgetsTheOldName(t *testing.T) {
	s := startNameServer(t, map[string]zoneEntry{"old.test.": {addresses: "127.0.0.2"}, "new.test.": {addresses: "127.0.0.3"}})
	w := s.watch("old.test.:1", never)
	w.wantBatch(webBatch + " 127.0.0.2:1")
	writeFile(t, w.path, fileWithEndpoints("new.test.:1"))
	w.reload <- syscall.SIGHUP
	w.wantBatch(webBatch + " 127.0.0.3:1")
	w.wantLog("file reloaded")

	before := s.asked("old.test.")
	s.awaitLookups("new.test.")
	// One lookup, of A and AAAA, may have been on its way.
	if more := s.asked("old.test.") - before; more > 2 {
		t.Errorf("the old name was asked for %d more times", more)
	}
}
