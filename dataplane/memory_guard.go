package dataplane

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync/atomic"
)

// memoryGuard is a [netpoll.MemoryGuard] for a cgroup of version 2. Version 1 does not
// count sockets' buffers towards a container's limit, and so needs none.
type memoryGuard struct {
	current, limit, stat *os.File
	log                  *slog.Logger
	freeing              atomic.Bool
}

// ownCgroup is the folder of this process's cgroup of version 2, which may not exist.
func ownCgroup() string {
	text, _ := os.ReadFile("/proc/self/cgroup")
	_, path, _ := strings.Cut("\n"+string(text), "\n0::")
	path, _, _ = strings.Cut(path, "\n")
	return filepath.Join("/sys/fs/cgroup", path)
}

// openMemoryGuard fails unless the cgroup accounts for memory. log must not block.
func openMemoryGuard(cgroup string, log *slog.Logger) (_ *memoryGuard, err error) {
	g := &memoryGuard{log: log}
	for name, file := range map[string]**os.File{"memory.current": &g.current, "memory.max": &g.limit, "memory.stat": &g.stat} {
		if *file, err = os.Open(filepath.Join(cgroup, name)); err != nil {
			g.close()
			return nil, err
		}
	}
	return g, nil
}

func (g *memoryGuard) close() {
	for _, file := range []*os.File{g.current, g.limit, g.stat} {
		_ = file.Close() // one that is nil says so
	}
}

// Excess is what the kernel could not reclaim beyond 7/8 of the limit. Sockets may always have a quarter of
// the room that the rest leaves: resets free little else, and would never end if the rest alone were over.
func (g *memoryGuard) Excess() int {
	var buffer [4 << 10]byte
	limit := figure(reread(g.limit, buffer[:]), "")
	used := figure(reread(g.current, buffer[:]), "")
	if limit == 0 || used <= limit/8*7 {
		return 0
	}
	stat := reread(g.stat, buffer[:])
	used -= figure(stat, "\nfile ")
	rest := used - figure(stat, "\nsock ")
	return max(used-max(limit/8*7, rest+(limit-rest)/4), 0)
}

// Shed also returns the heap's free memory, which would otherwise stay charged and have more connections reset.
func (g *memoryGuard) Shed(connections int) {
	if busy := g.freeing.Swap(true); !busy {
		go func() {
			debug.FreeOSMemory()
			g.freeing.Store(false)
		}()
	}
	g.log.Warn("Reset stalled connections, or the sidecar would be killed: raise its memory limit", "connections", connections)
}

func reread(file *os.File, buffer []byte) []byte {
	n, _ := file.ReadAt(buffer, 0) // a short file gives an error too
	return buffer[:n]
}

// figure returns the number that follows a prefix, or zero if there is none, as for "max".
func figure(text []byte, prefix string) int {
	_, rest, _ := bytes.Cut(text, []byte(prefix))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	n, _ := strconv.Atoi(string(digits))
	return n
}
