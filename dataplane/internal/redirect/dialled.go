package redirect

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
)

const maxFromListeners = 256

// Dialled returns the addresses that the application has dialled and may still write to, in the
// calling thread's network namespace. It does not tell direct connections from redirected ones.
// A connection from a port that also listens is nearly always a caller's, so only [maxFromListeners] of those are taken.
func Dialled() ([]netip.AddrPort, error) {
	var sockets []socket
	for _, table := range []string{"tcp", "tcp6"} {
		var err error
		sockets, err = appendSockets(sockets, "/proc/thread-self/net/"+table)
		if noIPv6 := table == "tcp6" && errors.Is(err, os.ErrNotExist); err != nil && !noIPv6 {
			return nil, fmt.Errorf("list the pod's sockets: %w", err)
		}
	}
	own, err := ownSockets()
	if err != nil {
		return nil, fmt.Errorf("list the sidecar's sockets: %w", err)
	}
	// An application may have the sidecar's user. A socket that has yet to be accepted has no inode.
	sockets = slices.DeleteFunc(sockets, func(s socket) bool { return s.user == mesh.ProxyUID && (s.inode == 0 || own[s.inode]) })
	listening, dialled := map[uint16]bool{}, map[netip.AddrPort]bool{}
	for _, s := range sockets {
		if s.state == unix.BPF_TCP_LISTEN {
			listening[s.local.Port()] = true
		}
	}
	fromListeners := 0
	for _, s := range sockets {
		if s.state != unix.BPF_TCP_ESTABLISHED && s.state != unix.BPF_TCP_SYN_SENT && s.state != unix.BPF_TCP_CLOSE_WAIT {
			continue
		}
		if listening[s.local.Port()] {
			fromListeners++
		}
		if !listening[s.local.Port()] || fromListeners <= maxFromListeners {
			dialled[s.remote] = true
		}
	}
	return slices.SortedFunc(maps.Keys(dialled), netip.AddrPort.Compare), nil
}

// socket is a line of /proc/net/tcp or tcp6. See proc_net_tcp.rst in Linux.
type socket struct {
	local, remote      netip.AddrPort
	state, user, inode uint64
}

// ownSockets returns the inodes of this process's.
func ownSockets() (map[uint64]bool, error) {
	entries, err := os.ReadDir("/proc/self/fd")
	inodes := make(map[uint64]bool, len(entries))
	for _, entry := range entries {
		var stat unix.Stat_t
		if fd, err := strconv.Atoi(entry.Name()); err == nil && unix.Fstat(fd, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
			inodes[stat.Ino] = true
		}
	}
	return inodes, err
}

// appendSockets leaves out those that have been closed.
func appendSockets(sockets []socket, path string) ([]socket, error) {
	file, err := os.Open(path)
	if err != nil {
		return sockets, err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan(); lines.Scan(); { // after the heading
		s, err := parseSocket(lines.Text())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if s.state != unix.BPF_TCP_TIME_WAIT {
			sockets = append(sockets, s)
		}
	}
	return sockets, lines.Err()
}

func parseSocket(line string) (s socket, _ error) {
	fields := strings.Fields(line)
	if len(fields) < 10 {
		return s, fmt.Errorf("%q is no socket", line)
	}
	var errs [5]error
	s.local, errs[0] = parseAddress(fields[1])
	s.remote, errs[1] = parseAddress(fields[2])
	s.state, errs[2] = strconv.ParseUint(fields[3], 16, 8)
	s.user, errs[3] = strconv.ParseUint(fields[7], 10, 32)
	s.inode, errs[4] = strconv.ParseUint(fields[9], 10, 64)
	return s, errors.Join(errs[:]...)
}

// parseAddress reads an address that is written as 32-bit numbers of the machine's own order.
func parseAddress(text string) (netip.AddrPort, error) {
	words, portText, _ := strings.Cut(text, ":")
	bytes, errBytes := hex.DecodeString(words)
	port, errPort := strconv.ParseUint(portText, 16, 16)
	for rest := bytes; len(rest) >= 4; rest = rest[4:] {
		binary.NativeEndian.PutUint32(rest, binary.BigEndian.Uint32(rest))
	}
	ip, ok := netip.AddrFromSlice(bytes)
	if errBytes != nil || errPort != nil || !ok {
		return netip.AddrPort{}, fmt.Errorf("%q is no address", text)
	}
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), nil
}
