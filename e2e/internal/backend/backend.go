//go:build linux

// Package backend runs HTTP/1.1 servers that misbehave to order and count what
// happens to them. Each is a process of its own, so that it can really be
// killed. The main of its program must begin with [Main].
package backend

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

// Config is what stays fixed for the life of a server.
type Config struct {
	Program string // empty for a copy of the calling one
	Body    string // of every reply
	// IdleTimeout, when positive, is how long the server waits for another
	// request on a connection. It does not announce it.
	IdleTimeout time.Duration
	// CloseLag delays each close, as a network delays the FIN. Requests that
	// arrive meanwhile are lost. Loopback alone leaves almost no such window.
	CloseLag time.Duration
}

// Behaviour is how a server treats requests.
type Behaviour struct {
	Status int // 0 means 200
	Work   time.Duration
	OnFIN  Reaction
	// Hang keeps each request at work until the next [Server.Set], whatever its
	// caller does. Unlike Work it holds on a machine of any speed.
	Hang bool
}

// Reaction is what a server does when the caller closes during the work.
type Reaction string

// The reactions. All but Cancel go on working.
const (
	AnswerLate Reaction = ""       // notices nothing, as most threaded servers
	Close      Reaction = "close"  // closes too, as Node does
	Answer503  Reaction = "503"    // answers at once, as Go's TimeoutHandler does
	Cancel     Reaction = "cancel" // stops working, and closes
)

// Stats is what a server has seen since it started.
type Stats struct {
	Requests    int
	Connections int // that carried a request
	AtWork      int // requests being worked on now
	PeakAtWork  int
	Cancelled   int
	Repeated    int // POSTs that came with the id of an earlier one
}

// Server is a running backend. It is for one goroutine at a time.
type Server struct {
	Address netip.AddrPort
	Body    string

	process  *proc.Process
	commands *json.Encoder
	replies  *json.Decoder
}

// Start runs a server in g, on loopback.
func Start(g *proc.Group, config Config, behaviour Behaviour) (*Server, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	listener, address, err := proc.Listen()
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	socket, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer socket.Close()

	cmd := exec.Command(cmp.Or(config.Program, self), childArgument)
	cmd.ExtraFiles = []*os.File{socket}
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	process, err := g.Start("the backend on "+address.String(), cmd)
	if err != nil {
		return nil, err
	}
	s := &Server{Address: address, Body: config.Body, process: process, commands: json.NewEncoder(stdin), replies: json.NewDecoder(stdout)}
	if err := s.commands.Encode(config); err != nil {
		return nil, fmt.Errorf("configure the backend on %s: %w", address, err)
	}
	return s, s.Set(behaviour)
}

// Set changes how the server treats the requests that come from now on, and
// lets those that hang finish.
func (s *Server) Set(b Behaviour) error {
	_, err := s.call(&b)
	return err
}

// Stats returns the server's counts.
func (s *Server) Stats() (Stats, error) { return s.call(nil) }

// Kill ends the server with SIGKILL, in the middle of whatever it is doing.
func (s *Server) Kill() { s.process.Kill() }

// call talks over the child's standard input and output, so that it adds
// nothing to the counts. Every command is answered with them.
func (s *Server) call(b *Behaviour) (stats Stats, err error) {
	err = s.commands.Encode(b)
	if err == nil {
		err = s.replies.Decode(&stats)
	}
	if err != nil {
		return stats, fmt.Errorf("ask the backend on %s: %w", s.Address, err)
	}
	return stats, nil
}
