package netpoll

import (
	"fmt"
	"runtime/debug"
)

// Party is a connection, or something that serves one, that can be ended
// wherever a panic has interrupted its work.
type Party interface {
	// Terminate gives back all that the party holds, and sends nothing more. It
	// may be called again, and on a party that has ended by itself.
	Terminate()
}

// Panic is one that was recovered.
type Panic struct {
	// Err is the panic's value, or its text if that was no error.
	Err   error
	Stack []byte
}

// Recovered describes a result of recover, from within the deferred call. A
// goroutine hands its panic to a loop by panicking with that in a [Loop.Guard].
func Recovered(value any) *Panic {
	p := &Panic{Stack: debug.Stack()}
	switch v := value.(type) {
	case *Panic:
		return v
	case error:
		p.Err = v
	default:
		p.Err = fmt.Errorf("%v", v)
	}
	return p
}

func (p *Panic) String() string { return fmt.Sprintf("%v\n\n%s", p.Err, p.Stack) }

// guards is the state of the calls of [Loop.Guard] that are under way.
type guards struct {
	survive func(*Panic) bool
	parties []Party // each call's own and then those that it involved, innermost last
	doomed  bool    // a panic is on its way to end the process
}

// OnPanic has the loop ask survive about each panic in a [Loop.Guard]. If that
// returns false, or if none was given, the panic ends the process.
func (l *Loop) OnPanic(survive func(*Panic) bool) { l.guards.survive = survive }

// Guard runs work for p. After a panic that is survived it terminates p, then
// each party that work has involved, and returns. A panic in one of those ends
// the process. Calls may be nested.
func (l *Loop) Guard(p Party, work func()) {
	g := &l.guards
	defer g.leave(len(g.parties))
	g.parties = append(g.parties, p)
	work()
}

// Involve has p share the fate of the innermost [Loop.Guard], if there is one. A
// connection is involved by being written to, since it could be left with half a
// message, and its handler by its being closed.
func (l *Loop) Involve(p Party) {
	if g := &l.guards; len(g.parties) > 0 {
		g.parties = append(g.parties, p)
	}
}

func (g *guards) leave(first int) {
	if g.survive != nil && !g.doomed {
		if value := recover(); value != nil {
			g.terminate(g.parties[first:], Recovered(value))
		}
	}
	clear(g.parties[first:])
	g.parties = g.parties[:first]
}

func (g *guards) terminate(parties []Party, cause *Panic) {
	survived := false
	defer func() { g.doomed = !survived }()
	if !g.survive(cause) {
		panic(cause)
	}
	for _, p := range parties {
		p.Terminate()
	}
	survived = true
}

// Terminate is [Conn.Abort], and then terminates the handler if that is a [Party].
func (c *Conn) Terminate() {
	handler, ok := c.handler.(Party)
	if c.Abort(); ok {
		handler.Terminate()
	}
}

// dropHandler involves the handler, which may be only half way through closing
// and can no longer be reached through the connection.
func (c *Conn) dropHandler() {
	if handler, ok := c.handler.(Party); ok {
		c.loop.Involve(handler)
	}
	c.handler = nil
}
