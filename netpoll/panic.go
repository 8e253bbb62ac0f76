package netpoll

import (
	"fmt"
	"runtime/debug"
	"slices"
)

// Owner is a connection, or something that serves one, that can be ended
// wherever a panic has interrupted its work.
type Owner interface {
	// Terminate gives back all that the owner holds, and sends nothing more. It
	// may be called again, and on an owner that has ended by itself.
	Terminate()
}

// Panic is one that was recovered.
type Panic struct {
	// Err is the panic's value, or its text if that was no error.
	Err   error
	Stack []byte
}

// Recovered describes a result of recover, from within the deferred call. A
// goroutine hands its panic to a loop by panicking with that in [Loop.PostFor].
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

// panics is what a loop needs to recover from one.
type panics struct {
	survive     func(*Panic) bool
	owners      []Owner // each step's own and then those that it has involved, innermost last
	first       int     // where the innermost step's begin
	terminating int     // steps that are terminating their owners
	fatal       bool    // a panic is on its way to end the process
}

// OnPanic has the loop ask survive about each panic in a step that has an owner. If
// that returns false, or if none was given, the panic ends the process.
func (l *Loop) OnPanic(survive func(*Panic) bool) { l.panics.survive = survive }

// WorkFor says that the rest of the step is one owner's work. A panic in it terminates
// that owner, and then those that it has involved. It spares any that came before.
func (l *Loop) WorkFor(owner Owner) {
	p := &l.panics
	clear(p.owners[p.first:])
	p.owners = append(p.owners[:p.first], owner)
}

// Involve has an owner share the fate of the step's own, if it has one. A connection
// is involved by being written to, since it could be left with half a message, and
// its handler by its being closed.
func (l *Loop) Involve(owner Owner) {
	if p := &l.panics; len(p.owners) > p.first {
		p.owners = append(p.owners, owner)
	}
}

// Terminating reports that the loop is terminating owners after a panic.
func (l *Loop) Terminating() bool { return l.panics.terminating > 0 }

// Step runs work as a step of its own, whose owner may be nil. The loop does so for each
// event, timer and task. Call it to give one piece of news to many owners in turn, so that a
// panic in one spares the rest.
func (l *Loop) Step(owner Owner, work func()) (completed bool) {
	p := &l.panics
	defer p.endStep(p.first)
	p.first = len(p.owners)
	if owner != nil {
		p.owners = append(p.owners, owner)
	}
	work()
	return true
}

// endStep is the one place where a loop recovers.
func (p *panics) endStep(outer int) {
	if len(p.owners) > p.first && p.survive != nil && !p.fatal {
		value := recover()
		if value != nil {
			p.terminate(Recovered(value))
		}
	}
	clear(p.owners[p.first:])
	p.owners, p.first = p.owners[:p.first], outer
}

// terminate ends the process if it panics itself, other than in a step of its own.
func (p *panics) terminate(cause *Panic) {
	survived := false
	defer func() { p.fatal = !survived }()
	survives := p.survive(cause)
	if !survives {
		panic(cause)
	}
	p.terminating++
	for _, owner := range slices.Clone(p.owners[p.first:]) {
		owner.Terminate()
	}
	p.terminating--
	survived = true
}

// Terminate is [Conn.Abort], and then terminates the handler if that is an [Owner].
func (c *Conn) Terminate() {
	handler, ok := c.handler.(Owner)
	c.Abort()
	if ok {
		handler.Terminate()
	}
}

// dropHandler involves the handler, which may be only half way through closing
// and can no longer be reached through the connection.
func (c *Conn) dropHandler() {
	if handler, ok := c.handler.(Owner); ok {
		c.loop.Involve(handler)
	}
	c.handler = nil
}
