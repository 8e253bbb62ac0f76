package netpoll

import (
	"time"
	_ "unsafe" // for go:linkname
)

// yieldInterval is how often a busy loop passes through the Go scheduler. The
// runtime takes the processor from a goroutine that has not done so for 10 ms,
// and then polls every 20 µs for a while, which cost up to a tenth of the CPU.
const yieldInterval = 5 * time.Millisecond

// yield is [runtime.Gosched] without its waking of a second thread, which races
// for the goroutine and took 9% of a sidecar's CPU at 1,000 requests a second. The
// runtime keeps this name and signature for other packages (go.dev/issue/67401).
//
//go:linkname yield runtime.goyield
func yield()
