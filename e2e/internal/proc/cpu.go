//go:build linux

package proc

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// CPUTime returns the user and kernel time that the process and its living
// children have used, on all their threads, as the scheduler counts it. Unlike
// the ticks in /proc it is not sampled.
func (p *Process) CPUTime() (time.Duration, error) {
	members, err := p.members()
	if err != nil {
		return 0, err
	}
	var total time.Duration
	for _, member := range members {
		var used unix.Timespec
		if err := unix.ClockGettime(cpuClock(member.PID), &used); err != nil {
			return 0, fmt.Errorf("read the CPU clock of %s: %w", p.name, err)
		}
		total += time.Duration(used.Nano())
	}
	return total, nil
}

// CPUDuring returns the [Process.CPUTime] that each process used while work ran.
func CPUDuring(work func() error, processes ...*Process) (used []time.Duration, err error) {
	for _, p := range processes {
		before, readErr := p.CPUTime()
		used, err = append(used, -before), errors.Join(err, readErr)
	}
	err = errors.Join(err, work())
	for i, p := range processes {
		after, readErr := p.CPUTime()
		used[i], err = used[i]+after, errors.Join(err, readErr)
	}
	return used, err
}

// members is the process and its living children.
func (p *Process) members() (procfs.Procs, error) {
	if err := p.Err(); err != nil {
		return nil, err
	}
	all, err := procfs.AllProcs()
	return slices.DeleteFunc(all, func(other procfs.Proc) bool {
		group, err := unix.Getpgid(other.PID)
		return err != nil || group != p.process.Pid
	}), err
}

// cpuClock is clock_getcpuclockid(3): the kernel's make_process_cpuclock.
func cpuClock(pid int) int32 {
	const cpuClockSched = 2
	return int32(^pid<<3 | cpuClockSched)
}

// Cores returns the cores that this program may run on.
func Cores() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	var cores []int
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

// PinSelf confines this program, and what it starts from now on, to one core.
func PinSelf(core int) error {
	runtime.GOMAXPROCS(1)
	var set unix.CPUSet
	set.Set(core)
	// Affinity is per thread, and one not yet pinned may start another.
	pinned := make(map[int]bool)
	for again := true; again; {
		threads, err := procfs.AllThreads(unix.Getpid())
		if err != nil {
			return err
		}
		again = false
		for _, t := range threads {
			if pinned[t.PID] {
				continue
			}
			if err := unix.SchedSetaffinity(t.PID, &set); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("pin to core %d: %w", core, err)
			}
			pinned[t.PID], again = true, true
		}
	}
	return nil
}

// Pinned returns the command line that runs argv on some cores from its first
// instruction, so that it sizes its thread pools for them.
func Pinned(cores []int, argv ...string) []string {
	list := make([]string, len(cores))
	for i, core := range cores {
		list[i] = strconv.Itoa(core)
	}
	return append([]string{"taskset", "--cpu-list", strings.Join(list, ",")}, argv...)
}
