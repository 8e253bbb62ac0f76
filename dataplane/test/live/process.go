package live

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

const (
	roleVariable     = "WEIR_LIVE_ROLE"
	argumentVariable = "WEIR_LIVE_ARGUMENT"
	proxyRole        = "proxy"
	// patience is how long a child gets to answer, on a machine that may be busy.
	patience = time.Minute
	logBytes = 8 << 10
)

// Role is the work of a child process, such as a server that a test will stop.
// The process lives on after it has returned nil.
type Role func(argument string) error

// Main is the body of a TestMain. In a child process it plays a proxy or one of roles, which may be nil.
func Main(m *testing.M, roles map[string]Role) {
	PlayRole(roles)
	os.Exit(m.Run())
}

// PlayRole is [Main] for a package that runs its tests in another way. It returns only in their process.
func PlayRole(roles map[string]Role) {
	var err error
	switch role := os.Getenv(roleVariable); role {
	case "":
		return
	case proxyRole:
		err = runProxy(os.Getenv(argumentVariable))
	default:
		if err = roles[role](os.Getenv(argumentVariable)); err == nil {
			_, err = io.Copy(io.Discard, os.Stdin)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Tell gives the parent's [Process.Hear] a value, as JSON. It is for a [Role].
func Tell(value any) error { return json.NewEncoder(os.Stdout).Encode(value) }

// Process is a child that runs the test's own binary. Any goroutine may call Stop and Continue.
type Process struct {
	t       testing.TB
	name    string
	cmd     *exec.Cmd
	input   io.Writer
	output  *os.File
	decoder *json.Decoder
	log     tail
}

// Spawn starts a child in one of the roles that [Main] was given, and kills it when the test ends.
func Spawn(t testing.TB, role, argument string) *Process {
	t.Helper()
	return spawn(t, role, role, argument)
}

func spawn(t testing.TB, name, role, argument string) *Process {
	t.Helper()
	// Where TestMain does not call Main, the flag keeps the child from running the tests and spawning more.
	p := &Process{t: t, name: name, cmd: exec.Command("/proc/self/exe", "-test.run=^$")}
	p.cmd.Env = append(os.Environ(), roleVariable+"="+role, argumentVariable+"="+argument)
	p.cmd.Stderr = &p.log
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} // a stopped child cannot see its input end
	if err := p.start(); err != nil {
		t.Fatalf("start %s: %v", name, err)
	}
	t.Cleanup(p.end)
	return p
}

// starting lets one child start at a time. A fork keeps one of Go's processors until the
// child has been scheduled, so several at once would freeze every test on a busy machine.
var starting sync.Mutex

func (p *Process) start() (err error) {
	if p.input, err = p.cmd.StdinPipe(); err != nil {
		return err
	}
	output, childsEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer childsEnd.Close()
	p.cmd.Stdout, p.output, p.decoder = childsEnd, output, json.NewDecoder(output)
	starting.Lock()
	defer starting.Unlock()
	return p.cmd.Start()
}

func (p *Process) end() {
	_ = p.cmd.Process.Kill() // Wait tells if it had ended already
	err := p.cmd.Wait()
	_ = p.output.Close()
	if status, _ := p.cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signal() != syscall.SIGKILL {
		p.t.Errorf("%s ended by itself: %v", p.name, err)
	}
	if log := p.Log(); p.t.Failed() && log != "" {
		p.t.Logf("the log of %s ends:\n%s", p.name, log)
	}
}

// String says which child it is.
func (p *Process) String() string { return p.name }

// ID is the process's.
func (p *Process) ID() int { return p.cmd.Process.Pid }

// Log is the last few kilobytes of the child's standard error.
func (p *Process) Log() string { return p.log.String() }

// Hear waits for the next value that the child gives to [Tell].
func (p *Process) Hear(value any) {
	p.t.Helper()
	if err := p.hear(value); err != nil {
		p.t.Fatalf("%s did not answer: %v", p.name, err)
	}
}

func (p *Process) hear(value any) error {
	return errors.Join(p.output.SetReadDeadline(time.Now().Add(patience)), p.decoder.Decode(value))
}

// Stop freezes the child, and returns once none of its threads runs. Its kernel still
// accepts connections, takes data and answers TCP's probes.
func (p *Process) Stop() {
	p.t.Helper()
	err := p.cmd.Process.Signal(syscall.SIGSTOP)
	for waiting := err == nil; waiting; waiting = errors.Is(err, unix.EINTR) {
		err = unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	if err != nil {
		p.t.Errorf("stop %s: %v", p.name, err)
	}
}

// Continue undoes [Process.Stop].
func (p *Process) Continue() {
	p.t.Helper()
	if err := p.cmd.Process.Signal(syscall.SIGCONT); err != nil {
		p.t.Errorf("continue %s: %v", p.name, err)
	}
}

// tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text.Next(max(t.text.Len()-logBytes, 0))
	return t.text.Write(p)
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
