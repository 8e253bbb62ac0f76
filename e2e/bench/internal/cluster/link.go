//go:build linux

package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/bench/internal/bench"
	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	linkPackage = "./e2e/bench/link"
	linkDevice  = "link0"
)

// link is the network between the pods of a pair. The zero value is the node's own forwarding.
type link struct {
	roundTrip time.Duration
	loss      float64 // of the packets, each way
}

// startLink routes what passes between each pair's pods through [linkPackage]'s
// program. The controller and the admin ports are reached as before.
//
// The device offloads nothing, so the kernel cuts what it is given into packets of
// 1,500 bytes. Its queue is longer than any windows, so it loses none itself.
func (c *cluster) startLink(l link, pairs []*pair) error {
	device, err := newTUN(linkDevice)
	if err != nil {
		return err
	}
	defer device.Close()
	// A network does not wait for the pods to leave it a core.
	cmd := exec.Command("nice", "-n", "-10", bench.Built(linkPackage), "-delay", (l.roundTrip / 2).String(), "-loss", fmt.Sprint(l.loss))
	cmd.Stdin = device
	if _, err := c.group.Start("the link", cmd); err != nil {
		return err
	}
	commands := []string{"link set " + linkDevice + " up mtu 1500 txqueuelen 32767", "route add default dev " + linkDevice + " table 1"}
	for _, p := range pairs {
		for _, pod := range p.pods() {
			commands = append(commands, "rule add iif "+pod.network.name+" lookup 1")
		}
	}
	return errors.Join(setSysctl("net/ipv4/conf/all/rp_filter", "0"), setSysctl("net/ipv4/conf/"+linkDevice+"/rp_filter", "0"), ip("", commands...))
}

// newTUN makes a device that lasts as long as the file or any copy of it.
func newTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open /dev/net/tun: %w", err)
	}
	device := os.NewFile(uintptr(fd), name)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		device.Close()
		return nil, fmt.Errorf("make the device %s: %w", name, err)
	}
	return device, nil
}

// check fails unless the kernel's counts come to show that the link lost about the
// share that it should. Packets that are still on their way count as lost.
func (l link) check(ctx context.Context) error {
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	var offered, lost float64
	err = proc.Await(ctx, fmt.Sprintf("the link's loss to be about %g%%", 100*l.loss), func() (bool, error) {
		devices, err := self.NetDev()
		counts := devices[linkDevice]
		offered = float64(counts.TxPackets + counts.TxDropped)
		lost = 1 - float64(counts.RxPackets)/offered
		return offered > 0 && lost >= l.loss/2 && lost <= 2*l.loss, err
	})
	progress("the link lost %.2f%% of %.0f packets", 100*lost, offered)
	return err
}

// useCubic gives a pod Linux's default congestion control, whatever the machine's.
// BBR all but ignores loss, and would flatter a shared connection.
func (p podNetwork) useCubic() error {
	return ip(p.name, "route replace default via "+p.address.Prev().String()+" congctl cubic")
}
