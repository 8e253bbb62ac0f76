package dataplane

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"unsafe"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

func TestReleasingTheProgramLeavesLessOfItResident(t *testing.T) {
	resident := func() uint64 {
		self, err := procfs.Self()
		check(t, err)
		status, err := self.NewStatus()
		check(t, err)
		return status.RssFile + status.RssShmem
	}
	before := resident()
	check(t, releaseProgram())
	if after := resident(); after >= before {
		t.Errorf("%d bytes of files were resident, and now %d are", before, after)
	}
}

func TestOnlyReadOnlyMappingsWithNoChangedPageAreReleased(t *testing.T) {
	folder, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	size := os.Getpagesize()
	path := filepath.Join(folder, "a program")
	check(t, os.WriteFile(path, make([]byte, size), 0o600))
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	mapPage := func(access int) []byte {
		page, err := unix.Mmap(int(file.Fd()), 0, size, access, unix.MAP_PRIVATE)
		check(t, err)
		t.Cleanup(func() { check(t, unix.Munmap(page)) })
		return page
	}
	unchanged, relocated := mapPage(unix.PROT_READ), mapPage(unix.PROT_READ|unix.PROT_WRITE)
	relocated[0] = 1
	check(t, unix.Mprotect(relocated, unix.PROT_READ))
	mapPage(unix.PROT_READ | unix.PROT_WRITE)

	smaps, err := os.Open("/proc/self/smaps")
	check(t, err)
	defer smaps.Close()
	got, err := unchangedSpans(smaps, path)
	check(t, err)
	start := uintptr(unsafe.Pointer(&unchanged[0]))
	if want := []span{{start, start + uintptr(size)}}; !slices.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}
