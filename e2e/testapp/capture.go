package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"

	"golang.org/x/sys/unix"
)

var marker = regexp.MustCompile(`MARKER-[a-z]+-`)

// capture prints each marker that crosses a device other than loopback, once,
// and ends after the last. It keeps nothing else, and needs NET_RAW.
func capture(last string) error {
	if err := inPod("reads packets"); err != nil {
		return err
	}
	everything := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, unix.ETH_P_ALL))
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM, int(everything))
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	fmt.Println("capturing")
	for packet, seen := make([]byte, 2048), map[string]bool{}; !seen[last]; {
		n, from, err := unix.Recvfrom(socket, packet, 0)
		if errors.Is(err, unix.EINTR) {
			continue
		} else if err != nil {
			return err
		}
		if found := string(marker.Find(packet[:n])); found != "" && !seen[found] && from.(*unix.SockaddrLinklayer).Ifindex != loopbackIndex {
			seen[found] = true
			fmt.Println(found)
		}
	}
	return nil
}

const loopbackIndex = 1
