//go:build linux

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// quotaPeriod is the kernel's default, and the kubelet's.
	quotaPeriod = 100 * time.Millisecond
)

// cpuGroup is a cgroup of the CPU controller that holds one process.
type cpuGroup struct {
	folder  string
	unified bool // cgroup v2
	process *proc.Process
}

// newCPUGroup takes over an empty group that a killed run has left. The caller
// must close the result, even after an error.
func newCPUGroup(name string, p *proc.Process) (*cpuGroup, error) {
	g := &cpuGroup{folder: filepath.Join(cgroupRoot, "cpu", name), process: p}
	if _, err := os.Stat(filepath.Join(cgroupRoot, "cgroup.controllers")); err == nil {
		g.folder, g.unified = filepath.Join(cgroupRoot, name), true
	}
	if err := os.MkdirAll(g.folder, 0o755); err != nil {
		return g, err
	}
	return g, g.write("cgroup.procs", strconv.Itoa(p.ID()))
}

// close ends the process, since only an empty group can be removed.
func (g *cpuGroup) close() error {
	err := g.process.Err()
	g.process.Kill()
	return errors.Join(err, os.Remove(g.folder))
}

func (g *cpuGroup) write(file, text string) error {
	return os.WriteFile(filepath.Join(g.folder, file), []byte(text), 0)
}

// limit sets the quota as the kubelet does for a container's CPU limit. Zero lifts it.
func (g *cpuGroup) limit(millicores int64) error {
	file, quota := "cpu.cfs_quota_us", "-1"
	if g.unified {
		file, quota = "cpu.max", "max"
	}
	if millicores > 0 {
		quota = fmt.Sprint(quotaPeriod.Microseconds() * millicores / 1000)
	}
	return g.write(file, quota)
}

// periods counts those in which the process ran under a quota, and those in which it was stopped.
func (g *cpuGroup) periods() (all, throttled int, err error) {
	text, err := os.ReadFile(filepath.Join(g.folder, "cpu.stat"))
	if err != nil {
		return 0, 0, err
	}
	_, counts, _ := strings.Cut(string(text), "nr_periods")
	if _, err := fmt.Sscanf(counts, "%d\nnr_throttled %d", &all, &throttled); err != nil {
		return 0, 0, fmt.Errorf("read the cpu.stat of %s: %w", g.folder, err)
	}
	return all, throttled, nil
}
