// Package caller sends HTTP/1.1 requests and records how each one ends. Unlike
// the usual clients it never retries, so it hides no failure of a proxy.
package caller

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/valyala/fasthttp"
)

// IDField is the header field that numbers a request. Backends repeat it.
const IDField = "X-Call"

// ErrWrongReply marks a 200 that answers some other request.
var ErrWrongReply = errors.New("the reply belongs to another request")

var lastID atomic.Int64

// Result is how one request ended.
type Result struct {
	Status  int // 0 if there was no reply
	Body    string
	Latency time.Duration
	Err     error
}

// OK reports whether the request got its own 200.
func (r Result) OK() bool { return r.Err == nil && r.Status == http.StatusOK }

// Want returns an error unless the request got its own 200, with that body.
func (r Result) Want(body string) error {
	if r.Err == nil && (r.Status != http.StatusOK || r.Body != body) {
		return fmt.Errorf("the reply is not the backend's: %d %.300q", r.Status, r.Body)
	}
	return r.Err
}

// Caller sends one request at a time on a keep-alive connection.
type Caller struct {
	address netip.AddrPort // not valid for a caller from [Over]
	timeout time.Duration
	conn    net.Conn
	reader  *bufio.Reader
	reply   fasthttp.Response

	// Of the request under way.
	id    string
	start time.Time
}

// New returns a caller that numbers its requests, hangs up on one after timeout,
// and dials whenever it has no connection.
func New(address netip.AddrPort, timeout time.Duration) *Caller {
	return &Caller{address: address, timeout: timeout, reader: bufio.NewReader(nil)}
}

// Over returns a caller that has only conn, and does not number its requests.
func Over(conn net.Conn, timeout time.Duration) *Caller {
	return &Caller{timeout: timeout, conn: conn, reader: bufio.NewReader(conn)}
}

// Close drops the connection, if there is one.
func (c *Caller) Close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// Connected reports whether the next request would reuse a connection.
func (c *Caller) Connected() bool { return c.conn != nil }

// Do sends a request for "/", and waits for its reply. A POST has a small body.
func (c *Caller) Do(method string) Result {
	if err := c.Send(method); err != nil {
		return c.fail(err)
	}
	return c.Receive()
}

// Request is one with no body.
type Request struct {
	Method, Target string
	Fields         string // each with its CRLF
	Body           string // whose length Fields must give
	Echoed         string // the [IDField] that a 200 must have
}

// Ask is [Caller.Do] for any request, on a caller from [Over].
func (c *Caller) Ask(r Request) Result {
	c.id = r.Echoed
	defer func() { c.id = "" }()
	if err := c.send(r.Method, r.Target, r.Fields+"\r\n"+r.Body); err != nil {
		return c.fail(err)
	}
	return c.Receive()
}

// Send is the first half of [Caller.Do]. Unless it fails, [Caller.Receive] must follow.
func (c *Caller) Send(method string) error {
	if method == http.MethodPost {
		return c.send(method, "/", "Content-Length: 5\r\n\r\norder")
	}
	return c.send(method, "/", "\r\n")
}

// Receive is the second half of [Caller.Do].
func (c *Caller) Receive() Result {
	r := c.receive()
	if c.reply.ConnectionClose() {
		c.Close()
	}
	return r
}

// Last sends a GET that asks the server to close first, and waits until it has.
// That frees the caller's port at once. A reset is less safe: if any packet follows
// it, conntrack keeps the entry, and the port's next connection goes to the old endpoint.
func (c *Caller) Last() Result {
	defer c.Close()
	if err := c.send(http.MethodGet, "/", "Connection: close\r\n\r\n"); err != nil {
		return c.fail(err)
	}
	r := c.receive()
	if r.Err == nil {
		_, r.Err = io.Copy(io.Discard, c.reader)
	}
	return r
}

func (c *Caller) send(method, target, rest string) error {
	c.start = time.Now()
	deadline, host := c.start.Add(c.timeout), "service"
	if c.address.IsValid() {
		c.id = strconv.FormatInt(lastID.Add(1), 10)
		host, rest = c.address.String(), IDField+": "+c.id+"\r\n"+rest
	}
	if c.conn == nil {
		if err := c.dial(deadline); err != nil {
			return err
		}
	}
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	_, err := io.WriteString(c.conn, method+" "+target+" HTTP/1.1\r\nHost: "+host+"\r\n"+rest)
	return err
}

func (c *Caller) dial(deadline time.Time) (err error) {
	if !c.address.IsValid() {
		return net.ErrClosed
	}
	c.conn, err = (&net.Dialer{Deadline: deadline}).Dial("tcp", c.address.String())
	c.reader.Reset(c.conn)
	return err
}

func (c *Caller) receive() Result {
	if err := c.reply.Read(c.reader); err != nil {
		return c.fail(err)
	}
	r := Result{Status: c.reply.StatusCode(), Body: string(c.reply.Body()), Latency: time.Since(c.start)}
	if got := string(c.reply.Header.Peek(IDField)); r.Status == http.StatusOK && got != c.id {
		r.Err = fmt.Errorf("%w: sent %s %s, got %q", ErrWrongReply, IDField, c.id, got)
	}
	return r
}

func (c *Caller) fail(err error) Result {
	c.Close()
	return Result{Latency: time.Since(c.start), Err: err}
}

// Load is some callers, each sending one GET after another.
type Load struct {
	Address netip.AddrPort
	Callers int
	Timeout time.Duration // after which a caller hangs up
	// Interval is the least time between one caller's requests, so that quick
	// refusals do not multiply the load.
	Interval time.Duration
}

// During is [Callers.During] for new callers, which then hang up.
func (l Load) During(work func() error) (Results, error) {
	callers := make(Callers, l.Callers)
	for i := range callers {
		callers[i] = New(l.Address, l.Timeout)
	}
	defer callers.Close()
	return callers.During(l.Interval, work)
}

// Callers keep their connections from one load to the next.
type Callers []*Caller

// During is a closed loop: each caller sends one GET after another, at least
// interval apart, while work runs. It waits for the last requests to end, and
// returns the error of work. A caller from [Over] stops when it loses its connection.
func (cs Callers) During(interval time.Duration, work func() error) (Results, error) {
	var over atomic.Bool
	each := make([]Results, len(cs))
	var running sync.WaitGroup
	for i, c := range cs {
		running.Go(func() {
			for !over.Load() {
				r := c.Do(http.MethodGet)
				each[i] = append(each[i], r)
				if errors.Is(r.Err, net.ErrClosed) {
					return
				}
				time.Sleep(interval - r.Latency)
			}
		})
	}
	err := func() error {
		defer running.Wait()
		defer over.Store(true) // also when a test's work calls Fatal
		return work()
	}()
	return slices.Concat(each...), err
}

// Close drops every connection.
func (cs Callers) Close() {
	for _, c := range cs {
		c.Close()
	}
}

// Results is how some requests ended.
type Results []Result

// Count returns how many results match.
func (rs Results) Count(match func(Result) bool) (n int) {
	for _, r := range rs {
		if match(r) {
			n++
		}
	}
	return n
}

// Failed returns how many results are not [Result.OK].
func (rs Results) Failed() int { return len(rs) - rs.Count(Result.OK) }

// Check returns an error if a reply reached the wrong caller, or if a 200 has
// none of the given bodies.
func (rs Results) Check(bodies ...string) error {
	for _, r := range rs {
		if errors.Is(r.Err, ErrWrongReply) {
			return r.Err
		}
		if r.OK() && !slices.Contains(bodies, r.Body) {
			return fmt.Errorf("got the body %.80q, which no backend sends", r.Body)
		}
	}
	return nil
}
