package main

import (
	"encoding/binary"
	"errors"
	"fmt"
	"regexp"
	"time"

	"golang.org/x/sys/unix"
)

var marker = regexp.MustCompile(`MARKER-[a-z]+-`)

const (
	loopbackIndex = 1
	// headerBytes covers the addresses, ports and flags of TCP over IPv6.
	headerBytes = 54
	// captureBuffer holds the packets that come while the capture waits for a processor.
	captureBuffer = 32 << 20
)

// capture prints each marker that crosses a device other than loopback, once, with
// its packet's headers, and ends after the last. It fails if it has missed a packet. It keeps nothing
// else, and needs NET_RAW and NET_ADMIN.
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
	if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, captureBuffer); err != nil {
		return err
	}
	fmt.Println("capturing")
	for packet, seen := make([]byte, 128<<10), map[string]bool{}; !seen[last]; {
		n, from, err := unix.Recvfrom(socket, packet, 0)
		switch {
		case errors.Is(err, unix.EINTR):
			continue
		case err != nil:
			return err
		case from.(*unix.SockaddrLinklayer).Ifindex == loopbackIndex:
			continue
		}
		for _, found := range marker.FindAll(packet[:n], -1) {
			if !seen[string(found)] {
				seen[string(found)] = true
				fmt.Printf("%s at %s in the packet %x...\n", found, time.Now().Format(time.StampMilli), packet[:min(n, headerBytes)])
			}
		}
	}
	stats, err := unix.GetsockoptTpacketStats(socket, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err == nil && stats.Drops > 0 {
		return fmt.Errorf("missed %d of %d packets", stats.Drops, stats.Packets)
	}
	return err
}
