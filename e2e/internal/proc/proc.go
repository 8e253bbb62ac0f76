//go:build linux

// Package proc runs the programs of a demo, a test or a benchmark, and makes
// sure that none outlives it.
package proc

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/weirmesh/weir/internal/testport"
)

const outputTailBytes = 5000

// Group is some processes and a scratch folder, which end together. It is for
// one goroutine at a time.
type Group struct {
	dir       string
	processes []*Process
}

// NewGroup returns an empty group. The caller must close it.
func NewGroup() (*Group, error) {
	dir, err := os.MkdirTemp("", "weir-")
	return &Group{dir: dir}, err
}

// Path returns the path of name in the scratch folder.
func (g *Group) Path(name string) string { return filepath.Join(g.dir, name) }

// WriteFile puts a file in the scratch folder and returns its path.
func (g *Group) WriteFile(name, text string) (string, error) {
	return g.Path(name), os.WriteFile(g.Path(name), []byte(text), 0o600)
}

// Close kills the processes and removes the folder. It reports each process
// that had ended unasked, since figures taken beside one mean nothing.
func (g *Group) Close() error {
	var errs []error
	for _, p := range slices.Backward(g.processes) {
		errs = append(errs, p.Err())
		p.Kill()
	}
	return errors.Join(append(errs, os.RemoveAll(g.dir))...)
}

// Process is a running program and its children.
type Process struct {
	name     string
	process  *os.Process
	log      string
	ended    chan struct{}
	state    *os.ProcessState // set before ended is closed
	expected bool             // its end was asked or waited for
}

// Start runs cmd in a process group of its own. Output that cmd does not
// direct elsewhere is kept for error messages.
func (g *Group) Start(name string, cmd *exec.Cmd) (*Process, error) {
	log, err := os.Create(g.Path(strconv.Itoa(len(g.processes)) + ".log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	cmd.Stderr = log
	if cmd.Stdout == nil {
		cmd.Stdout = log
	}
	// If we die, SIGTERM lets a master process take its workers with it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
	p, started := &Process{name: name, log: log.Name(), ended: make(chan struct{})}, make(chan error)
	go func() {
		// That signal comes when the thread that forked ends, so no other goroutine may get this one and end it.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the state says how it ended
			p.state = cmd.ProcessState
			close(p.ended)
		}
	}()
	if err := <-started; err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	p.process = cmd.Process
	g.processes = append(g.processes, p)
	return p, nil
}

// StartArgs is [Group.Start] for a command line.
func (g *Group) StartArgs(name string, argv ...string) (*Process, error) {
	return g.Start(name, exec.Command(argv[0], argv[1:]...))
}

// Output runs a program that ends by itself, and returns its standard output.
// An error quotes the end of that, and all of its standard error.
func Output(cmd *exec.Cmd) (string, error) {
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s%s", cmd, err, output[max(0, len(output)-outputTailBytes):], &stderr)
	}
	return string(output), nil
}

// Kill ends the process and its children with SIGKILL, and waits for the process.
func (p *Process) Kill() {
	if !p.expected {
		p.expected = true
		_ = syscall.Kill(-p.process.Pid, syscall.SIGKILL) // fails only if all have ended
	}
	<-p.ended
}

// ID is the process's id.
func (p *Process) ID() int { return p.process.Pid }

// Signal sends a signal to the process, and not to its children.
func (p *Process) Signal(s os.Signal) error { return p.process.Signal(s) }

// Wait is for a process that should end by itself. It returns the exit code,
// which is -1 if a signal ended it.
func (p *Process) Wait(ctx context.Context) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	select {
	case <-p.ended:
		p.expected = true
		return p.state.ExitCode(), nil
	case <-ctx.Done():
		return 0, fmt.Errorf("%s is still running: %w\n%s", p.name, ctx.Err(), p.lastOutput())
	}
}

// Err is nil unless the process has ended unasked. It quotes the last output.
func (p *Process) Err() error {
	select {
	case <-p.ended:
	default:
		return nil
	}
	if p.expected {
		return nil
	}
	return fmt.Errorf("%s ended unasked (%s):\n%s", p.name, p.state, p.lastOutput())
}

// Output returns all that the process has written to its log.
func (p *Process) Output() string {
	text, err := os.ReadFile(p.log)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (p *Process) lastOutput() string {
	text := p.Output()
	return text[max(0, len(text)-outputTailBytes):]
}

// AwaitListening returns when address accepts a connection.
func (p *Process) AwaitListening(ctx context.Context, address netip.AddrPort) error {
	return Await(ctx, fmt.Sprintf("%s to listen on %s", p.name, address), func() (bool, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", address.String())
		if err != nil {
			return false, p.Err()
		}
		return true, conn.Close()
	})
}

// Listen listens on a loopback port that stays reserved when the listener has
// closed, so nobody else answers for a server meant to be dead.
func Listen() (*net.TCPListener, netip.AddrPort, error) {
	address, err := testport.Reserve()
	if err != nil {
		return nil, address, err
	}
	l, err := net.ListenTCP("tcp4", net.TCPAddrFromAddrPort(address))
	return l, address, err
}
