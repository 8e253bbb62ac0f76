package harness

import (
	"context"
	"runtime"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// Saturate spins on each of the machine's cores, until stop is called, limit
// has passed or the test ends. The work has the test's own claim on the CPU, so
// it takes from all pods and daemons alike.
func (n *Node) Saturate(limit time.Duration) (stop func()) {
	ctx, cancel := context.WithTimeout(n.cluster.t.Context(), limit)
	var spinning sync.WaitGroup
	for range runtime.NumCPU() {
		spinning.Go(func() {
			for ctx.Err() == nil { //nolint:revive // asking is the work
			}
		})
	}
	return n.undo(func() {
		cancel()
		spinning.Wait()
	})
}

// MeterCPU returns a function that gives the share of the machine's CPU time since this call that was not idle.
func (n *Node) MeterCPU() (busy func() float64) {
	n.cluster.t.Helper()
	usedBefore, idleBefore := n.cpuSeconds()
	return func() float64 {
		used, idle := n.cpuSeconds()
		used, idle = used-usedBefore, idle-idleBefore
		return used / (used + idle)
	}
}

func (n *Node) cpuSeconds() (used, idle float64) {
	c := n.cluster
	c.t.Helper()
	proc, err := procfs.NewDefaultFS()
	c.must(err)
	stat, err := proc.Stat()
	c.must(err)
	cpu := stat.CPUTotal
	return cpu.User + cpu.Nice + cpu.System + cpu.IRQ + cpu.SoftIRQ + cpu.Steal, cpu.Idle + cpu.Iowait
}
