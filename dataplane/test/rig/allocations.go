package rig

import (
	"runtime"
	"strings"
)

// Allocations runs work twice, and counts the allocations of the second run.
// [testing.AllocsPerRun] would add those of the runtime's own goroutines.
func Allocations(work func()) int64 {
	own, tls := AllocationsAroundTLS(work)
	return own + tls
}

// AllocationsAroundTLS is [Allocations], with those apart that crypto/tls makes each time it asks for input.
func AllocationsAroundTLS(work func()) (own, tls int64) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	work()
	ownBefore, tlsBefore := countProfiled()
	runtime.MemProfileRate = 1
	profiled(work)
	own, tls = countProfiled()
	return own - ownBefore, tls - tlsBefore
}

// profiled marks the stacks that count.
func profiled(work func()) { work() }

func countProfiled() (own, tls int64) {
	runtime.GC() // which publishes the profile
	var records []runtime.MemProfileRecord
	n, fits := runtime.MemProfile(nil, true)
	for !fits {
		records = make([]runtime.MemProfileRecord, n+64)
		n, fits = runtime.MemProfile(records, true)
	}
	for i := range n {
		switch {
		case !counts(&records[i]):
		case passesThrough(&records[i], "crypto/tls.(*Conn).readFromUntil"):
			tls += records[i].AllocObjects
		default:
			own += records[i].AllocObjects
		}
	}
	return own, tls
}

// counts takes any very deep stack of ours too, since its record has lost the mark.
func counts(r *runtime.MemProfileRecord) bool {
	return passesThrough(r, "/rig.profiled") || len(r.Stack()) == len(r.Stack0) && passesThrough(r, "/weirmesh/")
}

// passesThrough reports a function on the stack that has text in its name.
func passesThrough(r *runtime.MemProfileRecord, text string) bool {
	for frames, more := runtime.CallersFrames(r.Stack()), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.Contains(frame.Function, text) {
			return true
		}
	}
	return false
}
