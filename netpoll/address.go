package netpoll

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Addresses returns the connection's two ends. It fails once the peer has reset it.
func (c *Conn) Addresses() (local, remote netip.AddrPort, err error) {
	if local, err = localAddress(int(c.fd)); err == nil {
		remote, err = addressOf(unix.Getpeername(int(c.fd)))
	}
	return local, remote, err
}

// OriginalDestination is the address that the peer dialled, before a netfilter
// rule redirected the connection. ipv6 is the connection's family. It fails for
// a connection that conntrack does not know.
func (c *Conn) OriginalDestination(ipv6 bool) (netip.AddrPort, error) {
	// A sockaddr_in has its address at offset 4, a sockaddr_in6 at offset 8.
	level, from, to := unix.SOL_IP, 4, 8
	if ipv6 {
		level, from, to = unix.SOL_IPV6, 8, 24 // IP6T_SO_ORIGINAL_DST has the same number
	}
	var raw [unix.SizeofSockaddrInet6]byte
	size := uint32(len(raw))
	_, _, errno := syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(c.fd), uintptr(level), unix.SO_ORIGINAL_DST,
		uintptr(unsafe.Pointer(&raw)), uintptr(unsafe.Pointer(&size)), 0)
	if errno != 0 {
		return netip.AddrPort{}, fmt.Errorf("read SO_ORIGINAL_DST: %w", errno)
	}
	ip, _ := netip.AddrFromSlice(raw[from:to])
	return netip.AddrPortFrom(ip, binary.BigEndian.Uint16(raw[2:])), nil
}

func localAddress(fd int) (netip.AddrPort, error) { return addressOf(unix.Getsockname(fd)) }

func addressOf(name unix.Sockaddr, err error) (netip.AddrPort, error) {
	switch a := name.(type) {
	case *unix.SockaddrInet4:
		return netip.AddrPortFrom(netip.AddrFrom4(a.Addr), uint16(a.Port)), nil
	case *unix.SockaddrInet6:
		return netip.AddrPortFrom(netip.AddrFrom16(a.Addr).Unmap(), uint16(a.Port)), nil
	}
	return netip.AddrPort{}, err
}

// addressCall is bind or connect.
func addressCall(trap uintptr, fd int, a netip.AddrPort) error {
	var port [2]byte
	binary.BigEndian.PutUint16(port[:], a.Port())
	if a.Addr().Is4() {
		raw := unix.RawSockaddrInet4{Family: unix.AF_INET, Port: binary.NativeEndian.Uint16(port[:]), Addr: a.Addr().As4()}
		_, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&raw)), unsafe.Sizeof(raw))
		return errorOf(errno)
	}
	raw := unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: binary.NativeEndian.Uint16(port[:]), Addr: a.Addr().As16()}
	if zone := a.Addr().Zone(); zone != "" {
		index, _ := strconv.Atoi(zone) // the kernel refuses a link-local address that lacks one
		raw.Scope_id = uint32(index)
	}
	_, _, errno := syscall.RawSyscall(trap, uintptr(fd), uintptr(unsafe.Pointer(&raw)), unsafe.Sizeof(raw))
	return errorOf(errno)
}
