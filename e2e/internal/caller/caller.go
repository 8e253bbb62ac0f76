// Package caller sends HTTP/1.1 requests and records how each one ends. Unlike
// the usual clients it never retries, so it hides no failure of a proxy.
package caller

import (
	"bufio"
	"errors"
	"fmt"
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

// Caller sends one request at a time on a keep-alive connection, and dials
// again when it has lost it.
type Caller struct {
	address netip.AddrPort
	timeout time.Duration
	conn    net.Conn
	reader  *bufio.Reader
	reply   fasthttp.Response
}

// New returns a caller that hangs up on a request after timeout.
func New(address netip.AddrPort, timeout time.Duration) *Caller {
	return &Caller{address: address, timeout: timeout, reader: bufio.NewReader(nil)}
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

// Do sends a request for "/". A POST has a small body.
func (c *Caller) Do(method string) Result {
	id := strconv.FormatInt(lastID.Add(1), 10)
	start := time.Now()
	if err := c.exchange(method, id, start.Add(c.timeout)); err != nil {
		c.Close()
		return Result{Latency: time.Since(start), Err: err}
	}
	r := Result{Status: c.reply.StatusCode(), Body: string(c.reply.Body()), Latency: time.Since(start)}
	if got := string(c.reply.Header.Peek(IDField)); r.Status == http.StatusOK && got != id {
		r.Err = fmt.Errorf("%w: sent %s %s, got %q", ErrWrongReply, IDField, id, got)
	}
	if c.reply.ConnectionClose() {
		c.Close()
	}
	return r
}

func (c *Caller) exchange(method, id string, deadline time.Time) error {
	if c.conn == nil {
		conn, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", c.address.String())
		if err != nil {
			return err
		}
		c.conn = conn
		c.reader.Reset(conn)
	}
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	rest := "\r\n"
	if method == http.MethodPost {
		rest = "Content-Length: 5\r\n\r\norder"
	}
	if _, err := fmt.Fprintf(c.conn, "%s / HTTP/1.1\r\nHost: %s\r\n%s: %s\r\n%s", method, c.address, IDField, id, rest); err != nil {
		return err
	}
	return c.reply.Read(c.reader)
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

// During keeps the load up while story runs, and then waits for the last
// requests to end. It returns the story's error.
func (l Load) During(story func() error) (Results, error) {
	var over atomic.Bool
	each := make([]Results, l.Callers)
	var callers sync.WaitGroup
	for i := range each {
		callers.Go(func() {
			c := New(l.Address, l.Timeout)
			defer c.Close()
			for !over.Load() {
				r := c.Do(http.MethodGet)
				each[i] = append(each[i], r)
				time.Sleep(l.Interval - r.Latency)
			}
		})
	}
	err := func() error {
		defer callers.Wait()
		defer over.Store(true) // also when a test's story calls Fatal
		return story()
	}()
	return slices.Concat(each...), err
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
