package netpoll

import (
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// aioSize is the most requests in one call. It is also what a context takes from
// fs.aio-max-nr, which the whole machine shares.
const aioSize = 32

// aioRequest is struct iocb of linux/aio_abi.h.
type aioRequest struct {
	tag          uint64
	_            [2]uint32
	command      aioCommand
	_            int16
	fd           uint32
	buffer, size uint64
	_            [3]uint64
}

type aioCommand uint16

const (
	aioRead  aioCommand = 0 // IOCB_CMD_PREAD
	aioWrite aioCommand = 1 // IOCB_CMD_PWRITE
)

// aioEvent is struct io_event.
type aioEvent struct {
	tag    uint64
	_      uint64
	result int64 // a count of bytes, or an errno negated
	_      int64
}

// outcome is what a call of its own would have returned.
func (e aioEvent) outcome() (int, unix.Errno) {
	if e.result < 0 {
		return 0, unix.Errno(-e.result)
	}
	return int(e.result), 0
}

// aioRing is struct aio_ring of fs/aio.c. A context's id is its address, and the
// events follow it. Linux lets a program take them from there, as libaio and fio
// do, which spares a call of io_getevents(2).
type aioRing struct {
	_            uint32
	size         uint32
	head, tail   atomic.Uint32
	magic        uint32
	_            uint32
	incompatible uint32
	_            uint32
}

const aioRingMagic = 0xa10a10a1

// aio reads or writes several sockets in one system call, io_submit(2). Despite
// the name, Linux finishes the work on a non-blocking socket within that call.
// Unlike io_uring, it is allowed by containerd's default seccomp profile.
//
// There is no MSG_NOSIGNAL. The Go runtime ignores the SIGPIPE, and EPIPE is returned.
type aio struct {
	ring     *aioRing
	added    int
	requests [aioSize]aioRequest
	pointers [aioSize]*aioRequest
}

// openAIO returns nil if the kernel has no AIO or none to spare, if a seccomp
// profile forbids it, or if it is an imitation without the ring, as gVisor's is.
func openAIO() *aio {
	a := new(aio)
	if _, _, errno := unix.Syscall(unix.SYS_IO_SETUP, aioSize, uintptr(unsafe.Pointer(&a.ring)), 0); errno != 0 {
		return nil
	}
	if a.ring.magic != aioRingMagic || a.ring.incompatible != 0 {
		a.close()
		return nil
	}
	for i := range a.requests {
		a.pointers[i] = &a.requests[i]
	}
	return a
}

// add prepares a request, whose event will have the same tag. data must be on the
// heap, and be kept until submit returns.
func (a *aio) add(tag int, command aioCommand, fd int32, data []byte) {
	a.requests[a.added] = aioRequest{
		tag: uint64(tag), command: command, fd: uint32(fd),
		buffer: uint64(uintptr(unsafe.Pointer(&data[0]))), size: uint64(len(data)),
	}
	a.added++
}

// submit makes the added requests, and calls done for each that the kernel took.
// The sockets of any others are as they were.
func (a *aio) submit(done func(tag, n int, errno unix.Errno)) {
	if a.added == 0 {
		return
	}
	_, _, _ = syscall.RawSyscall(unix.SYS_IO_SUBMIT, uintptr(unsafe.Pointer(a.ring)), uintptr(a.added), uintptr(unsafe.Pointer(&a.pointers)))
	a.added = 0
	events := unsafe.Slice((*aioEvent)(unsafe.Add(unsafe.Pointer(a.ring), unsafe.Sizeof(*a.ring))), a.ring.size)
	head := a.ring.head.Load()
	for tail := a.ring.tail.Load(); head != tail; head = (head + 1) % a.ring.size {
		n, errno := events[head].outcome()
		done(int(events[head].tag), n, errno)
	}
	a.ring.head.Store(head)
}

// close takes tens of milliseconds, as the kernel waits for all processors.
func (a *aio) close() {
	context := uintptr(unsafe.Pointer(a.ring))
	a.ring = nil // it is about to be unmapped
	_, _, _ = unix.Syscall(unix.SYS_IO_DESTROY, context, 0, 0)
}
