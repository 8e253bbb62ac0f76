package dataplane

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// settleTime is for what follows a start: the first discovery and the first handshakes.
	settleTime = 5 * time.Second
	// releasePeriod is long, since the requests that follow a release take its page faults.
	releasePeriod = 10 * time.Minute
)

// keepProgramSmall releases the program once the start is over, and then now and again
// for what rare work has brought back, such as renewing a certificate.
func keepProgramSmall(ctx context.Context, log *slog.Logger) {
	for wait := settleTime; ; wait = releasePeriod {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return
		}
		if err := releaseProgram(); err != nil {
			log.Debug("The whole program stays resident", "error", err)
			return
		}
		// This returns the start's garbage. It also brings back the collector's own
		// pages, which it would otherwise fault in among later requests.
		debug.FreeOSMemory()
	}
}

// span is a range of addresses.
type span struct{ start, end uintptr }

// releaseProgram takes the program's code and constants out of the process's page tables.
// Starting touches nearly all of them, and serving far fewer. Those come back from the page
// cache as they are used, and the kernel can reclaim the rest as it does any unmapped file.
func releaseProgram() error {
	program, err := os.Readlink("/proc/self/exe")
	if err != nil {
		return err
	}
	smaps, err := os.Open("/proc/self/smaps")
	if err != nil {
		return err
	}
	defer smaps.Close()
	spans, err := unchangedSpans(smaps, program)
	if err != nil {
		return err
	}
	for _, s := range spans {
		// unix.Madvise takes a slice, and this memory is no object of Go's.
		if _, _, errno := unix.Syscall(unix.SYS_MADVISE, s.start, s.end-s.start, unix.MADV_DONTNEED); errno != 0 {
			return fmt.Errorf("madvise: %w", errno)
		}
	}
	return nil
}

// unchangedSpans finds the read-only mappings of a file that have no page of their own. Such a
// page would be lost: it holds a loader's relocations, or a debugger's or a tracer's breakpoint.
func unchangedSpans(smaps io.Reader, file string) (spans []span, err error) {
	var mapping string // the last line that began one
	var ownPages bool
	lines := bufio.NewScanner(smaps)
	for lines.Scan() {
		switch name, value, _ := strings.Cut(lines.Text(), " "); {
		case !strings.HasSuffix(name, ":"):
			mapping, ownPages = lines.Text(), false
		case name == "Anonymous:", name == "Swap:":
			ownPages = ownPages || strings.TrimSpace(value) != "0 kB"
		case name == "VmFlags:" && !ownPages && strings.HasSuffix(mapping, " "+file): // a mapping's last line
			var s span
			var access string
			if _, err := fmt.Sscanf(mapping, "%x-%x %s", &s.start, &s.end, &access); err != nil {
				return nil, fmt.Errorf("the mapping %q: %w", mapping, err)
			}
			if !strings.Contains(access, "w") {
				spans = append(spans, s)
			}
		}
	}
	return spans, lines.Err()
}
