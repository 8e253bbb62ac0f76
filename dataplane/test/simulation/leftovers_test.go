package simulation

import (
	"bufio"
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/test/rig"
)

// careless is a world whose servers leave bodies unread and send late bytes, and do
// nothing else wrong. Called directly, they would give every caller that uses a
// connection for each request its own reply. Callers that keep alive share the
// service, and take what comes. No server sends a whole second reply after an ordinary
// one, which nothing could tell from the reply to a safe request that shares the connection.
type careless struct {
	*world
	callers []*leftoverCaller
	conns   []*carelessConn
	// The faults that the run has come to.
	unread, late int
	changes      map[string]bool // the POSTs and DELETEs that have run
}

type leftoverCaller struct {
	*rig.Peer
	keepsAlive bool
	method     string
	pending    string
}

type carelessConn struct {
	*rig.Peer
	late string // to send some time after the last reply, and before the next
}

func TestLeftoversNeverReachACallerThatConnectsForEachRequest(t *testing.T) {
	unread, late, replies := 0, 0, 0
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := &careless{world: newWorld(t, seed), changes: map[string]bool{}}
			c.changePolicy()
			c.changeEndpoints()
			for range *steps {
				c.step(c)
			}
			c.finish()
			unread, late, replies = unread+c.unread, late+c.late, replies+c.replies
		})
	}
	t.Logf("%d bodies were left unread, %d replies had late bytes, and %d replies were checked", unread, late, replies)
	if unread == 0 || late == 0 || replies == 0 {
		t.Error("the runs did not come to every fault")
	}
}

// changePolicy sets nothing under which a request may fail.
func (c *careless) changePolicy() {
	w := c.world
	w.service.SetPolicy(strings.Join([]string{
		"pool.maxConnections=" + oneOf(w, "1", "2", "5", "512"),
		"pool.maxDialing=" + oneOf(w, "1", "64"),
		"pool.pendingTimeout=0s timeouts.connect=0s pool.idleTimeout=0s",
		"balancer.algorithm=" + oneOf(w, "PeakEWMA", "RoundRobin"),
		"retries.attempts=" + oneOf(w, "0", "2"),
	}, " "))
}

// changeEndpoints replaces one endpoint's record, which forgets what it has shown.
func (c *careless) changeEndpoints() {
	oneOf(c.world, c.servers...).UID = fmt.Sprint(c.rng.Uint32())
	members := make([]*rig.Endpoint, 1+c.rng.IntN(len(c.servers)))
	for i := range members {
		members[i] = c.servers[i].Endpoint
	}
	c.service.SetEndpoints(members...)
}

func (c *careless) callerActs() {
	w := c.world
	c.callers = slices.DeleteFunc(c.callers, (*leftoverCaller).Closed)
	caller := &leftoverCaller{keepsAlive: w.chance(30)}
	if len(c.callers) > 0 && (len(c.callers) >= 8 || w.chance(50)) {
		caller = oneOf(w, c.callers...)
	} else {
		caller.Peer = w.service.Dial()
		c.callers = append(c.callers, caller)
	}
	switch {
	case caller.pending != "":
	case caller.method != "" && (!caller.keepsAlive || w.chance(10)):
		caller.Close()
	default:
		w.requests++
		caller.pending = fmt.Sprint("request", w.requests)
		caller.method = oneOf(w, http.MethodGet, http.MethodGet, http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPost, http.MethodDelete)
		request := caller.method + " /" + caller.pending + " HTTP/1.1\r\nHost: test\r\n"
		if !caller.keepsAlive {
			request += "Alone: yes\r\n"
		}
		if !caller.keepsAlive && w.chance(30) {
			request += "Connection: close\r\n"
		}
		body := ""
		if caller.method == http.MethodPost && w.chance(70) {
			body = oneOf(w, "body-of-"+caller.pending, rig.Get("smuggled"))
			request += fmt.Sprintf("Content-Length: %d\r\n", len(body))
		}
		w.log("a caller sends %q", request+"\r\n"+body)
		_, _ = caller.Offer([]byte(request + "\r\n" + body)) // fails only after a reset, which observe then sees
	}
}

func (c *careless) serverActs() {
	if len(c.conns) > 0 {
		c.serve(oneOf(c.world, c.conns...))
	}
}

// serve takes one step on a connection. Each reply names its request in a field.
func (c *careless) serve(conn *carelessConn) {
	w := c.world
	head, _, whole := bytes.Cut(conn.In, []byte("\r\n\r\n"))
	if conn.late != "" || !whole {
		_, _ = conn.Offer([]byte(conn.late)) // the proxy may have closed
		conn.late = ""
		return
	}
	request, err := http.ReadRequest(bufio.NewReader(bytes.NewReader(conn.In)))
	if err != nil || strings.HasPrefix(request.Method, "body-of-") {
		_, _ = conn.Offer([]byte(rig.Reply(501, string(head), "Connection: close")))
		conn.Close()
		return
	}
	conn.In = conn.In[len(head)+len("\r\n\r\n"):]
	name, forged := request.URL.Path[1:], rig.Reply(200, "forged", "Name: forged")
	if request.Method == http.MethodPost || request.Method == http.MethodDelete {
		if c.changes[name] && request.Header.Get("Alone") != "" {
			w.t.Fatalf("%s %s has run twice", request.Method, name)
		}
		c.changes[name] = true
	}
	reply := rig.Reply(200, name, "Name: "+name)
	switch {
	case request.ContentLength > 0 && w.chance(50):
		c.unread++
		reply = rig.Reply(oneOf(w, 200, 401), name, "Name: "+name)
	case request.ContentLength > 0:
		conn.In = conn.In[request.ContentLength:]
	case request.Method == http.MethodHead:
		reply, conn.late = strings.TrimSuffix(reply, name), oneOf(w, "", "", "", name, forged)
	case w.chance(10):
		reply = fmt.Sprintf("HTTP/1.1 %d Status\r\nName: %s\r\n\r\n", oneOf(w, 204, 304), name)
		conn.late = oneOf(w, "", "", name, forged)
	case w.chance(5): // its length was too short
		conn.late = "tail of " + name
	}
	if conn.late != "" {
		c.late++
	}
	w.log("a server sends %q, and later %q", reply, conn.late)
	_, _ = conn.Offer([]byte(reply))
}

func (c *careless) observe() {
	for _, s := range c.servers {
		for peer := s.Poll(); peer != nil; peer = s.Poll() {
			c.conns = append(c.conns, &carelessConn{Peer: peer})
		}
	}
	for _, conn := range c.conns {
		conn.Poll()
		if conn.Err != nil && !bytes.Contains(conn.In, []byte("\r\n\r\n")) {
			conn.Close()
		}
	}
	c.conns = slices.DeleteFunc(c.conns, (*carelessConn).Closed)
	for _, caller := range c.callers {
		caller.Poll()
		if !caller.Closed() {
			c.check(caller)
		}
	}
}

func (c *careless) check(caller *leftoverCaller) {
	w, received := c.world, string(caller.In)
	reply, body := caller.TakeReply(caller.method) //nolint:bodyclose // TakeReply has closed it
	switch {
	case caller.keepsAlive:
	case reply != nil && reply.Header.Get("Name") == caller.pending && body == wantedBody(caller, reply) && len(caller.In) == 0:
		w.replies++
	case received != "" && (reply != nil || caller.pending == ""), caller.Err != nil && caller.pending != "":
		w.t.Fatalf("the caller of %s %q received %q and then %v", caller.method, caller.pending, received, caller.Err)
	}
	if reply != nil {
		caller.pending = ""
	}
	if caller.Err != nil {
		caller.Close()
	}
}

func wantedBody(caller *leftoverCaller, reply *http.Response) string {
	if caller.method == http.MethodHead || reply.StatusCode == http.StatusNoContent || reply.StatusCode == http.StatusNotModified {
		return ""
	}
	return caller.pending
}

func (c *careless) rest() {
	c.rig.Settle()
	c.observe()
}

func (c *careless) finish() {
	waits := func(caller *leftoverCaller) bool {
		return !caller.Closed() && !caller.keepsAlive && caller.pending != ""
	}
	for round := 0; slices.ContainsFunc(c.callers, waits); round++ {
		if round == 200 {
			c.t.Fatalf("a request never ends: %+v", c.service.Figures().Pool)
		}
		for _, conn := range c.conns {
			c.serve(conn)
		}
		c.rest()
	}
}
