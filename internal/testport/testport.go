//go:build linux

// Package testport finds loopback ports for the servers of tests, demos and benchmarks.
package testport

import (
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Reserve returns a loopback address that is this program's until it exits. A
// server that is told the address can listen there, if it sets SO_REUSEADDR as
// servers do. While none does, dials are refused.
//
// A port that was merely free a moment ago could go to any process that dials
// or binds port 0. Linux gives neither a port that is bound, so a socket that
// never listens stays bound to this one.
func Reserve() (netip.AddrPort, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return netip.AddrPort{}, os.NewSyscallError("socket", err)
	}
	address, err := bind(fd)
	if err != nil {
		_ = unix.Close(fd)
	}
	return address, err
}

func bind(fd int) (netip.AddrPort, error) {
	loopback := [4]byte{127, 0, 0, 1}
	if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1); err != nil {
		return netip.AddrPort{}, os.NewSyscallError("setsockopt", err)
	}
	if err := unix.Bind(fd, &unix.SockaddrInet4{Addr: loopback}); err != nil {
		return netip.AddrPort{}, os.NewSyscallError("bind", err)
	}
	name, err := unix.Getsockname(fd)
	if err != nil {
		return netip.AddrPort{}, os.NewSyscallError("getsockname", err)
	}
	return netip.AddrPortFrom(netip.AddrFrom4(loopback), uint16(name.(*unix.SockaddrInet4).Port)), nil
}
