package admin

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// startTime stands for the process's, which is a few milliseconds earlier.
var startTime = time.Now()

// processFigures is what the kernel says of the process.
type processFigures struct {
	cpu                          time.Duration
	virtualPages, residentPages  int
	descriptors                  int
	maxDescriptors, maxAddresses unix.Rlimit
}

// processMetrics have the names that all of Prometheus's client libraries give them.
// process_network_* is left out, since it would count the whole pod's traffic.
var processMetrics = []metric[processFigures]{
	{
		family{counter, "process_cpu_seconds_total", "", "CPU time, the user's and the kernel's."},
		func(to *lines, p *processFigures) { to.value(p.cpu.Seconds()) },
	},
	{
		family{gauge, "process_resident_memory_bytes", "", "Resident memory, with the pages of the program that other processes share."},
		func(to *lines, p *processFigures) { to.value(float64(p.residentPages * os.Getpagesize())) },
	},
	{
		family{gauge, "process_virtual_memory_bytes", "", "Address space in use."},
		func(to *lines, p *processFigures) { to.value(float64(p.virtualPages * os.Getpagesize())) },
	},
	{
		family{gauge, "process_virtual_memory_max_bytes", "", "The limit on address space."},
		func(to *lines, p *processFigures) { to.value(float64(p.maxAddresses.Cur)) },
	},
	{
		family{gauge, "process_open_fds", "", "Open file descriptors."},
		func(to *lines, p *processFigures) { to.value(float64(p.descriptors)) },
	},
	{
		family{gauge, "process_max_fds", "", "The limit on open file descriptors."},
		func(to *lines, p *processFigures) { to.value(float64(p.maxDescriptors.Cur)) },
	},
	{
		family{gauge, "process_start_time_seconds", "", "When the process started."},
		func(to *lines, _ *processFigures) { to.value(float64(startTime.UnixMilli()) / 1000) },
	},
}

func readProcess() (*processFigures, error) {
	p := new(processFigures)
	sizes, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		return nil, err
	}
	if _, err := fmt.Sscan(string(sizes), &p.virtualPages, &p.residentPages); err != nil {
		return nil, fmt.Errorf("/proc/self/statm: %w", err)
	}
	var cpu unix.Timespec
	p.descriptors, err = countDescriptors()
	err = errors.Join(err, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &cpu),
		unix.Getrlimit(unix.RLIMIT_NOFILE, &p.maxDescriptors), unix.Getrlimit(unix.RLIMIT_AS, &p.maxAddresses))
	p.cpu = time.Duration(cpu.Nano())
	return p, err
}

func countDescriptors() (int, error) {
	const path = "/proc/self/fd"
	// Since Linux 6.2 the folder's size is their number.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		return int(info.Size()), nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer folder.Close()
	names, err := folder.Readdirnames(0)
	return len(names) - 1, err // less the folder's own
}
