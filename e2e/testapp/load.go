package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// maxCauses bounds the distinct errors in a report; their texts hold port numbers.
const maxCauses = 20

type load struct {
	callers, requests int
	pause, timeout    time.Duration
	fresh, giveUp     bool
	request           *http.Request
	echo              []byte   // each request's body, which the reply must repeat
	channel           *channel // which all callers share, if the URL is gRPC's
	onFirstOutcome    func()

	begun  atomic.Int64
	mu     sync.Mutex
	report wire.Report
}

func runLoad(ctx context.Context, args []string) error {
	l := &load{onFirstOutcome: func() {}}
	flags := flag.NewFlagSet("load", flag.ExitOnError)
	url := flags.String("url", "", "the http URL to call, or grpc://HOST:PORT with an optional /SERVICE/METHOD")
	method := flags.String("method", http.MethodGet, "the request method")
	header := flags.String("header", "", "a field for each request, as NAME: VALUE")
	duration := flags.Duration("duration", 5*time.Minute, "begin no request after this long")
	attended := flags.Bool("attended", false, "print a line after the first request, report so far for each line of standard input, and stop when that ends")
	echo := flags.Uint("echo", 0, "send this many random bytes in each request, and expect them back")
	flags.IntVar(&l.requests, "requests", 100, "stop after this many requests in all")
	flags.IntVar(&l.callers, "callers", 1, "concurrent callers, each with one keep-alive connection")
	flags.DurationVar(&l.pause, "pause", 0, "each caller's rest between requests")
	flags.DurationVar(&l.timeout, "timeout", 10*time.Second, "give up on a request, and close its connection, after this long")
	flags.BoolVar(&l.fresh, "fresh", false, "open a connection for each request")
	flags.BoolVar(&l.giveUp, "give-up", false, "stop each caller at its first failure")
	err := flags.Parse(args)
	if err != nil {
		return err
	}
	if l.request, err = http.NewRequestWithContext(ctx, *method, *url, http.NoBody); err != nil {
		return err
	}
	if name, value, found := strings.Cut(*header, ": "); found {
		l.request.Header.Set(name, value)
	}
	l.echo = make([]byte, *echo)
	_, _ = rand.Read(l.echo) // it never fails
	switch l.request.URL.Scheme {
	case "http":
	case "grpc":
		if l.channel, err = newChannel(l.request); err != nil {
			return err
		}
		defer l.channel.Close()
	default:
		return errors.New("-url must begin with http:// or grpc://")
	}

	ctx, stop := context.WithTimeout(ctx, *duration)
	defer stop()
	if *attended {
		l.onFirstOutcome = func() { fmt.Println("started") }
		go func() {
			for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
				l.reportSoFar(os.Stdout)
			}
			stop()
		}()
	}
	return json.NewEncoder(os.Stdout).Encode(l.run(ctx))
}

// run begins requests until ctx ends, and lets those under way finish.
func (l *load) run(ctx context.Context) wire.Report {
	l.report = newReport()
	var callers sync.WaitGroup
	for range l.callers {
		callers.Go(func() {
			c := caller{load: l}
			defer c.hangUp()
			for ctx.Err() == nil {
				number := l.begun.Add(1)
				if number > int64(l.requests) {
					return
				}
				o := c.call(context.WithoutCancel(ctx))
				l.record(o)
				if l.giveUp && o.status != http.StatusOK {
					return
				}
				time.Sleep(l.pause)
			}
		})
	}
	callers.Wait()
	return l.report
}

func (l *load) reportSoFar(w io.Writer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_ = json.NewEncoder(w).Encode(l.report) // its reader notices a failure
}

func newReport() wire.Report {
	return wire.Report{ByStatus: map[int]int{}, ByPod: map[string]int{}, Errors: map[string]int{}, ByMark: map[string]map[string]int{}}
}

type outcome struct {
	dialled bool
	status  int
	pod     string
	mark    string
	err     error
}

func (l *load) record(o outcome) {
	l.mu.Lock()
	defer l.mu.Unlock()
	r := &l.report
	r.Requests++
	if r.Requests == 1 {
		l.onFirstOutcome()
	}
	if o.dialled {
		r.Connections++
	}
	switch {
	case o.err == nil:
		r.ByStatus[o.status]++
	case errors.Is(o.err, os.ErrDeadlineExceeded):
		r.Errors["timeout"]++
	case len(r.Errors) < maxCauses:
		r.Errors[o.err.Error()]++
	default:
		r.Errors["other"]++
	}
	if o.pod != "" {
		r.ByPod[o.pod]++
	}
	if o.mark != "" {
		if r.ByMark[o.mark] == nil {
			r.ByMark[o.mark] = map[string]int{}
		}
		r.ByMark[o.mark][o.pod]++
	}
}

// A caller keeps its own connection. http.Transport would quietly repeat a GET
// whose connection broke, and so hide the failures that the tests look for.
type caller struct {
	*load
	conn    net.Conn
	replies *bufio.Reader
}

func (c *caller) call(ctx context.Context) (o outcome) {
	deadline := time.Now().Add(c.timeout)
	if c.channel != nil {
		return c.channel.call(ctx, deadline)
	}
	if c.conn == nil {
		port := c.request.URL.Port()
		if port == "" {
			port = "80"
		}
		dialer := net.Dialer{Deadline: deadline}
		if c.conn, o.err = dialer.DialContext(ctx, "tcp", net.JoinHostPort(c.request.URL.Hostname(), port)); o.err != nil {
			return o
		}
		c.replies, o.dialled = bufio.NewReader(c.conn), true
	}
	if o.err = c.exchange(deadline, &o); o.err != nil {
		c.hangUp()
	}
	return o
}

func (c *caller) exchange(deadline time.Time, o *outcome) error {
	if err := c.conn.SetDeadline(deadline); err != nil {
		return err
	}
	request := *c.request
	if len(c.echo) > 0 {
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(c.echo)), int64(len(c.echo))
	}
	if err := request.Write(c.conn); err != nil {
		return err
	}
	reply, err := http.ReadResponse(c.replies, c.request)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if err != nil {
		return err
	}
	if len(c.echo) > 0 && !bytes.Equal(body, c.echo) {
		return fmt.Errorf("%s with %d bytes that are not those sent", reply.Status, len(body))
	}
	o.status, o.pod, o.mark = reply.StatusCode, reply.Header.Get(wire.PodHeader), reply.Header.Get(wire.MarkHeader)
	if reply.Close || c.fresh {
		c.hangUp()
	}
	return nil
}

func (c *caller) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
		c.conn = nil
	}
}
