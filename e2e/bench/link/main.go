//go:build linux

// Command link is a network with delay and loss, for kernels without netem. Its
// standard input is a TUN device, to which it gives back the packets that it reads.
package main

import (
	"errors"
	"flag"
	"log"
	"time"

	"golang.org/x/sys/unix"
)

const (
	device = 0
	// readsPerTurn keeps a flood from holding up the packets that are due.
	readsPerTurn = 64
)

func main() {
	delay := flag.Duration("delay", 0, "how long each packet is held")
	loss := flag.Float64("loss", 0, "the chance that a packet is lost, from 0 to 1")
	seed := flag.Uint64("seed", 1, "decides which are lost")
	flag.Parse()
	log.Fatal(forward(newLine(*delay, *loss, *seed)))
}

func forward(l *line) error {
	if err := unix.SetNonblock(device, true); err != nil {
		return err
	}
	buffer := make([]byte, 1<<16)
	for {
		// Go's own timers can be a millisecond late.
		timeout := unix.NsecToTimespec(int64(l.wait(time.Now())))
		if _, err := unix.Ppoll([]unix.PollFd{{Fd: device, Events: unix.POLLIN}}, &timeout, nil); err != nil && !errors.Is(err, unix.EINTR) {
			return err
		}
		for range readsPerTurn {
			n, err := unix.Read(device, buffer)
			if errors.Is(err, unix.EAGAIN) {
				break
			} else if err != nil {
				return err
			}
			l.put(buffer[:n], time.Now())
		}
		for now := time.Now(); l.wait(now) == 0; {
			if _, err := unix.Write(device, l.take()); err != nil {
				return err
			}
		}
	}
}
