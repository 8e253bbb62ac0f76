package rig

import (
	"runtime"
	"strings"
)

// Allocations runs work twice, and counts the allocations of the second run.
// [testing.AllocsPerRun] would add those of the runtime's own goroutines.
// It leaves out crypto/tls's own, of which there are two small ones for each read of a socket.
func Allocations(work func()) int64 {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	work()
	before := profiledAllocations()
	runtime.MemProfileRate = 1
	profiled(work)
	return profiledAllocations() - before
}

// profiled marks the stacks that count.
func profiled(work func()) { work() }

func profiledAllocations() (total int64) {
	runtime.GC() // which publishes the profile
	var records []runtime.MemProfileRecord
	n, fits := runtime.MemProfile(nil, true)
	for !fits {
		records = make([]runtime.MemProfileRecord, n+64)
		n, fits = runtime.MemProfile(records, true)
	}
	for i := range n {
		if counts(&records[i]) {
			total += records[i].AllocObjects
		}
	}
	return total
}

// counts takes any very deep stack of ours too, since its record has lost the mark.
func counts(r *runtime.MemProfileRecord) bool {
	stack, ours := r.Stack(), false
	for frames, more := runtime.CallersFrames(stack), true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		ours = ours || strings.Contains(frame.Function, "/weirmesh/")
		if !ours && strings.HasPrefix(frame.Function, "crypto/tls.") {
			return false
		}
		if strings.HasSuffix(frame.Function, "/rig.profiled") || len(stack) == len(r.Stack0) && ours {
			return true
		}
	}
	return false
}
