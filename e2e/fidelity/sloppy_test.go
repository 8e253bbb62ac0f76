//go:build linux && e2e

package fidelity

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/proxytest"
	"github.com/weirmesh/weir/internal/testenv"
)

// visit is some calls that a client makes on one connection, if it can.
type visit struct {
	Server netip.AddrPort
	Calls  []call
}

// A visitor returns what it saw of each call, which begins with "ok", "failed" or "timeout".
type visitor func(t *testing.T, visits []visit) (outcomes []string)

const outcomeEnd = "\x1e"

// trial is a reply, and what its server does after it.
type trial struct {
	name, reply string
	keptOpen    bool // and then the client calls again
	reusable    bool
	refused     bool
}

func trialsOf(replies map[string]string, kind trial) (trials []trial) {
	for _, name := range slices.Sorted(maps.Keys(replies)) {
		kind.name, kind.reply = name, replies[name]
		trials = append(trials, kind)
	}
	return trials
}

func TestClientsSeeTheSameOfSloppyReplies(t *testing.T) {
	t.Parallel()
	trials := slices.Concat(
		trialsOf(oddReplies, trial{keptOpen: true, reusable: true}),
		trialsOf(sloppyReplies, trial{keptOpen: true}),
		trialsOf(sloppyReplies, trial{}),
		trialsOf(unframedReplies, trial{keptOpen: true, reusable: true}), // by its own caller, since for the proxy it never ends
		trialsOf(unframedReplies, trial{}),
		trialsOf(closingReplies, trial{}),
		trialsOf(notReplies, trial{refused: true}),
	)
	for name, client := range map[string]visitor{"curl": curlVisits, "Node": script("node", "sloppy.mjs"), "Python": script("python3", "sloppy.py")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := []netip.AddrPort{ // by the number of proxies before them
				serveTrials(t, trials, false),
				startWeir(t, serveTrials(t, trials, true)).Address,
				startWeir(t, startWeir(t, serveTrials(t, trials, true)).Address).Address,
			}
			var visits []visit
			for i, c := range trials {
				for _, server := range servers {
					visits = append(visits, visit{server, c.calls(i)})
				}
			}
			outcomes, accepted := client(t, visits), 0
			for i, c := range trials {
				seen := make([]string, len(servers))
				for proxies := range servers {
					n := len(c.calls(i))
					seen[proxies], outcomes = strings.Join(outcomes[:n], "; then "), outcomes[n:]
				}
				c.check(t, seen)
				if strings.HasPrefix(seen[0], "ok") {
					accepted++
				}
			}
			if accepted < len(trials)/10 {
				t.Errorf("with no proxy, only %d of %d replies were accepted", accepted, len(trials))
			}
		})
	}
}

func (c trial) calls(index int) []call {
	calls := []call{{Method: http.MethodGet, Path: fmt.Sprint("/", index)}, {Method: http.MethodGet, Path: "/next"}}
	if strings.HasPrefix(c.name, "HEAD") {
		calls[0].Method = http.MethodHead
	}
	if c.keptOpen {
		return calls
	}
	return calls[:1]
}

// check takes what a client saw through each number of proxies.
func (c trial) check(t *testing.T, seen []string) {
	t.Helper()
	for proxies := 1; proxies < len(seen); proxies++ {
		if got := seen[proxies]; c.refused && !strings.Contains(got, "Bad Gateway") {
			t.Errorf("%s, through %d proxies: got %q, want a refusal", c.name, proxies, got)
		} else if !c.refused && got != seen[0] {
			t.Errorf("%s, kept open: %v\nthrough %d proxies: %q\n    with no proxy: %q", c.name, c.keptOpen, proxies, got, seen[0])
		}
	}
}

// serveTrials answers /N with a trial's reply. Behind a proxy, it fails the test if a
// connection that is not reusable brings another request.
func serveTrials(t *testing.T, trials []trial, proxied bool) netip.AddrPort {
	listener, address, err := proc.Listen()
	must(t, err)
	reused := make(chan string, len(trials))
	t.Cleanup(func() {
		listener.Close()
		for range len(reused) {
			t.Errorf("%s: the connection was reused", <-reused)
		}
	})
	answer := func(conn net.Conn) {
		defer conn.Close()
		for in, last := bufio.NewReader(conn), (trial{keptOpen: true, reusable: true}); last.keptOpen; {
			request, err := http.ReadRequest(in)
			if err != nil {
				return
			}
			if proxied && !last.reusable {
				reused <- last.name
			}
			last = trial{reply: withField("Connection: close")}
			index, err := strconv.Atoi(request.URL.Path[1:])
			if err == nil {
				last = trials[index]
			}
			_, _ = io.WriteString(conn, last.reply) // the client tells of a failure
		}
	}
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go answer(conn)
		}
	}()
	return address
}

func splitOutcomes(output string) []string {
	outcomes := strings.Split(output, outcomeEnd)
	return outcomes[:len(outcomes)-1]
}

func script(program, file string) visitor {
	return func(t *testing.T, visits []visit) []string {
		list, err := json.Marshal(visits)
		must(t, err)
		return splitOutcomes(proxytest.Run(t, program, "testdata/"+file, proxytest.NewGroup(t).File("visits", string(list))))
	}
}

// curlVisits gives each visit a host name, and so a connection, of its own.
func curlVisits(t *testing.T, visits []visit) (outcomes []string) {
	const codeStart = "\x1f"
	var transfers [][]string
	for i, v := range visits {
		for _, call := range v.Calls {
			show := "--include"
			if call.Method == http.MethodHead {
				show = "--head"
			}
			transfers = append(transfers, []string{
				"--next", show, "--silent", "--noproxy", "*", "--max-time", "30", "--write-out", codeStart + "%{exitcode}" + outcomeEnd,
				"--connect-to", "::" + v.Server.String(), fmt.Sprintf("http://visit%d.localhost%s", i, call.Path),
			})
		}
	}
	for len(outcomes) < len(transfers) { // a few of its errors end the process
		args := append([]string{"--disable"}, slices.Concat(transfers[len(outcomes):]...)[1:]...)
		output, err := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "curl"), args...).Output()
		done := splitOutcomes(string(output))
		if len(done) == 0 {
			t.Fatalf("curl made no call: %v", err)
		}
		for _, transfer := range done {
			seen, code, _ := strings.Cut(transfer, codeStart)
			outcomes = append(outcomes, cmp.Or(map[string]string{"0": "ok", "28": "timeout"}[code], "failed "+code)+" "+seen)
		}
	}
	return outcomes
}
