//go:build linux

package proc

import (
	"errors"
	"fmt"
	"os"
)

// ResetPeakMemory has [Process.PeakMemory] start again from what is resident
// now. See clear_refs in proc(5).
func (p *Process) ResetPeakMemory() error {
	members, err := p.members()
	for _, member := range members {
		err = errors.Join(err, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", member.PID), []byte("5"), 0))
	}
	return err
}

// PeakMemory returns the sum of the most bytes that the process and each of its
// living children have had resident. The kernel's socket buffers are not in it.
func (p *Process) PeakMemory() (bytes int, err error) {
	members, err := p.members()
	for _, member := range members {
		status, statusErr := member.NewStatus()
		bytes, err = bytes+int(status.VmHWM), errors.Join(err, statusErr)
	}
	return bytes, err
}

// ResidentMemory is as [Process.PeakMemory], for the present. It comes from the
// page tables, which are exact, and not from the kernel's running counts.
func (p *Process) ResidentMemory() (bytes int, err error) {
	members, err := p.members()
	for _, member := range members {
		pages, pagesErr := member.ProcSMapsRollup()
		bytes, err = bytes+int(pages.Rss), errors.Join(err, pagesErr)
	}
	return bytes, err
}
