//go:build linux && e2e

package fidelity

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/internal/testenv"
)

// redis is a server's address, or that of a proxy before it.
type redis struct {
	t       *testing.T
	address netip.AddrPort
}

func TestRedisNeedsNoDeclaration(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		talk func(redis) string
		want string
	}{
		"pipelining":      {redis.pipeline, "errors: 0, replies: 10000\n10000\n"},
		"pub/sub":         {redis.subscribe, "1\nsubscribe\nnews\n1\nmessage\nnews\nhello\n"},
		"blocking pop":    {redis.pop, "1\njobs\nfirst\n1\nsecond\n"},
		"inline commands": {redis.inline, "+OK\r\n$1\r\nv\r\n$1\r\nv\r\n$1\r\nv\r\n+PONG\r\n$-1\r\n:1\r\n"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group, address := proxytest.NewGroup(t), proxytest.FreeAddress(t)
			group.Daemon(address, "redis-server", "--bind", address.Addr().String(), "--port", fmt.Sprint(address.Port()), "--dir", group.Path(""), "--save", "")
			bothWays(t, address, c.want, func(address netip.AddrPort) string { return c.talk(redis{t, address}) }).wantOnlyTunnels()
		})
	}
}

func (r redis) command(args ...string) *exec.Cmd {
	args = append([]string{"-h", r.address.Addr().String(), "-p", fmt.Sprint(r.address.Port())}, args...)
	return exec.CommandContext(patient(r.t), testenv.NeedProgram(r.t, "redis-cli"), args...)
}

func (r redis) run(args ...string) string { return output(r.t, r.command(args...)) }

func (r redis) await(text string, args ...string) {
	r.t.Helper()
	must(r.t, proc.Await(r.t.Context(), text, func() (bool, error) { return strings.Contains(r.run(args...), text), nil }))
}

func (r redis) pipeline() string {
	r.run("DEL", "count")
	cmd := r.command("--pipe")
	cmd.Stdin = strings.NewReader(strings.Repeat("*2\r\n$4\r\nINCR\r\n$5\r\ncount\r\n", 10_000))
	_, summary, _ := strings.Cut(output(r.t, cmd), "server.\n")
	return summary + r.run("GET", "count")
}

func (r redis) subscribe() string {
	subscriber := background(r.t, r.command("SUBSCRIBE", "news"))
	r.await("news\n1\n", "PUBSUB", "NUMSUB", "news")
	receivers := r.run("PUBLISH", "news", "hello")
	must(r.t, proc.Await(r.t.Context(), "the message", func() (bool, error) { return strings.Contains(subscriber.Output(), "hello\n"), nil }))
	subscriber.Kill()
	r.await("news\n0\n", "PUBSUB", "NUMSUB", "news")
	return receivers + subscriber.Output()
}

// pop also shows that a waiter which has left takes no job with it.
func (r redis) pop() string {
	waiter := background(r.t, r.command("BLPOP", "jobs", "0"))
	r.await("blocked_clients:1", "INFO", "clients")
	transcript := r.run("RPUSH", "jobs", "first")
	_, err := waiter.Wait(r.t.Context())
	must(r.t, err)

	leaver := background(r.t, r.command("BLPOP", "jobs", "0"))
	r.await("blocked_clients:1", "INFO", "clients")
	leaver.Kill()
	r.await("blocked_clients:0", "INFO", "clients")
	return transcript + waiter.Output() + r.run("RPUSH", "jobs", "second") + r.run("LPOP", "jobs")
}

// inline opens each connection with a line much like an HTTP request's, and waits for the answer.
func (r redis) inline() (transcript string) {
	for _, c := range []struct {
		text        string
		answerLines int
	}{
		{"SET /key v\r\n", 1}, {"GET /key\r\n", 2}, {"GET /key\n", 2}, {"GET /key\r\nPING\r\n", 3}, {"GET http://host/key\r\n", 1}, {"DEL /key\r\n", 1},
	} {
		conn, err := net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(r.address))
		must(r.t, err)
		must(r.t, conn.SetDeadline(time.Now().Add(proc.Patience)))
		_, err = io.WriteString(conn, c.text)
		must(r.t, err)
		in := bufio.NewReader(conn)
		for range c.answerLines {
			line, err := in.ReadString('\n')
			must(r.t, err)
			transcript += line
		}
		must(r.t, conn.Close())
	}
	return transcript
}
