package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// A Netns is a network namespace that lasts as long as its test. It starts with
// loopback alone, so nothing sent in it can reach the machine's network.
type Netns struct {
	tb   testing.TB
	file *os.File
}

// NewNetns makes a network namespace. It needs root and iproute2.
func NewNetns(tb testing.TB) *Netns {
	tb.Helper()
	NeedRoot(tb)
	NeedProgram(tb, "ip")
	ns := &Netns{tb: tb}
	err := onSpareThread(func() (err error) {
		if err = unix.Unshare(unix.CLONE_NEWNET); err == nil {
			ns.file, err = os.Open("/proc/thread-self/ns/net")
		}
		return err
	})
	if err != nil {
		tb.Fatalf("make a network namespace: %v", err)
	}
	tb.Cleanup(func() { _ = ns.file.Close() })
	ns.Run("ip", "link", "set", "lo", "up")
	return ns
}

// Path names the namespace to other programs, as in "ip link set DEV netns PATH".
func (ns *Netns) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), ns.file.Fd())
}

// Do calls f on a thread inside the namespace. Sockets and processes that f
// makes stay there, but goroutines that it starts run outside. The thread is
// never used again, so f may change its credentials.
func (ns *Netns) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the network namespace: %w", err)
		}
		return f()
	})
}

// Run runs a program inside the namespace and returns its output. The test ends
// if the program fails.
func (ns *Netns) Run(name string, args ...string) string {
	ns.tb.Helper()
	cmd := exec.CommandContext(ns.tb.Context(), name, args...)
	var out []byte
	err := ns.Do(func() (err error) {
		out, err = cmd.CombinedOutput()
		return err
	})
	if err != nil {
		ns.tb.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return string(out)
}

// onSpareThread relies on the runtime retiring a thread whose goroutine ends
// while locked to it.
func onSpareThread(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		done <- f()
	}()
	return <-done
}
