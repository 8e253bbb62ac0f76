package differential

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// record is what happened to one dialogue in one run.
type record struct {
	*dialogue
	caller, server view
	runs           atomic.Int32
	// reached is raised when the server is at the stage where its caller quits, and served when it has done.
	reached, served signal
}

type signal struct {
	raised context.Context
	raise  context.CancelFunc
}

func newSignal() (s signal) {
	s.raised, s.raise = context.WithCancel(context.Background())
	return s
}

// begin is for a server that has the dialogue's first bytes. A request that comes again starts afresh.
func (r *record) begin() {
	r.runs.Add(1)
	r.server.forget()
}

func (r *record) viewOf(s side) *view {
	if s == theCaller {
		return &r.caller
	}
	return &r.server
}

// view is what one side saw.
type view struct {
	mu      sync.Mutex
	facts   []string // which must be the same on every path
	details []string // which may depend on timing
	fault   error    // which no path may have, the direct one included
}

func (v *view) saw(format string, arguments ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.facts = append(v.facts, fmt.Sprintf(format, arguments...))
}

// failed notes what an error came to, where its kind is no part of the outcome.
func (v *view) failed(fact string, err error) {
	v.saw("%s", fact)
	v.mu.Lock()
	defer v.mu.Unlock()
	v.details = append(v.details, fmt.Sprint(err))
	if errors.Is(err, errForeign) || timedOut(err) {
		v.fault = err
	}
}

func timedOut(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

// took notes the result of [dialogue.take], and reports whether that came to a clean end.
func (v *view) took(n int, err error) bool {
	if err != nil {
		v.failed(fmt.Sprint(n, " bytes and a break"), err)
	} else {
		v.saw("%d bytes", n)
	}
	return err == nil
}

func (v *view) forget() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.facts = nil
}

func (v *view) read() (facts string, fault error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return strings.Join(v.facts, "; "), v.fault
}

func (v *view) String() string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return strings.Join(slices.Concat(v.facts, []string{fmt.Sprintf("%q", v.details)}), "; ")
}

// judge says what is wrong with a record, given that of the direct run, or else "".
func (r *record) judge(direct *record) string {
	if runs := r.runs.Load(); runs > 1 && !r.idempotent() {
		return fmt.Sprint("it ran ", runs, " times")
	}
	for _, s := range []side{theCaller, theServer} {
		got, fault := r.viewOf(s).read()
		want, _ := direct.viewOf(s).read()
		switch {
		case fault != nil:
			return fmt.Sprintf("the %s met %v", s, fault)
		case s == theServer && r.quit.mayNotArrive():
		case got == "":
			return fmt.Sprintf("the %s saw nothing", s)
		case got != want:
			return fmt.Sprintf("the %s saw something else", s)
		}
	}
	return ""
}
