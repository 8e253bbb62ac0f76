package testenv

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

// SystemCalls counts calls by name.
type SystemCalls map[string]int

// Trace counts a process's calls on sockets and descriptors until stop is called. Waits
// are left out, since how many events one of them finds is a matter of timing. A call counts
// when it returns, which can be after its bytes have arrived. So first let the process end, or answer something later.
func Trace(tb testing.TB, pid int) (stop func() SystemCalls) {
	tb.Helper()
	NeedRoot(tb)
	summary := filepath.Join(tb.TempDir(), "summary")
	strace := exec.CommandContext(tb.Context(), NeedProgram(tb, "strace"), "--attach="+strconv.Itoa(pid), "--follow-forks",
		"--trace=%net,%desc", "--summary-only", "--summary-columns=name,calls", "--output="+summary)
	check := func(err error) {
		tb.Helper()
		if err != nil {
			tb.Fatalf("strace: %v", err)
		}
	}
	messages, err := strace.StderrPipe()
	check(err)
	check(strace.Start())
	if first, err := bufio.NewReader(messages).ReadString('\n'); !strings.Contains(first, " attached") {
		tb.Fatalf("strace says %q (%v)", first, err)
	}
	return func() SystemCalls {
		tb.Helper()
		check(strace.Process.Signal(os.Interrupt))
		_ = strace.Wait() // it ends by that signal, if not with the process
		text, err := os.ReadFile(summary)
		check(err)
		calls := make(SystemCalls)
		for line := range strings.Lines(string(text)) {
			var name string
			var n int
			if _, err := fmt.Sscan(line, &name, &n); err == nil && name != "total" && name != "epoll_pwait" && name != "epoll_wait" {
				calls[name] = n
			}
		}
		return calls
	}
}

// ExpectEach checks that each of so many requests took the calls in want. A process's other
// work, such as polling a file, may add a fifth of a call of any one name to each.
func (calls SystemCalls) ExpectEach(tb testing.TB, requests int, want SystemCalls) {
	tb.Helper()
	for name := range want {
		calls[name] += 0
	}
	for name, n := range calls {
		if extra := n - want[name]*requests; extra < 0 || extra > requests/5 {
			tb.Errorf("%d requests took %d calls of %s, want %d each", requests, n, name, want[name])
		}
	}
}
