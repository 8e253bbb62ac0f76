package file

import (
	"bytes"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writerWatch tells whether a file has been written to and not yet closed, as by "generate > file".
// It watches the folder, so that it sees a new file's first write too. Where inotify is refused or
// sees nothing, as on a network file system, it knows of no writer.
type writerWatch struct {
	fd     int // or -1
	folder int // the watch descriptor, or -1
	name   string
	// closed says that nobody has opened the file since a writer closed it. Opens cannot be
	// counted, because inotify reports two in a row as one, and none from before the watch.
	closed  bool
	writing bool
}

const writerEvents = unix.IN_OPEN | unix.IN_MODIFY | unix.IN_CLOSE_WRITE | unix.IN_MOVED_TO | unix.IN_DELETE

func newWriterWatch(path string) *writerWatch {
	fd, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	w := &writerWatch{fd: fd, folder: -1}
	w.follow(path)
	return w
}

func (w *writerWatch) close() { _ = unix.Close(w.fd) }

// follow moves the watch to where the path's symlinks now lead.
func (w *writerWatch) follow(path string) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return
	}
	folder, _ := unix.InotifyAddWatch(w.fd, filepath.Dir(target), writerEvents|unix.IN_EXCL_UNLINK)
	if folder != w.folder {
		_, _ = unix.InotifyRmWatch(w.fd, uint32(w.folder))
	}
	if name := filepath.Base(target); folder != w.folder || name != w.name {
		w.folder, w.name, w.closed, w.writing = folder, name, false, false
	}
}

// poll takes in what has happened since the last, and reports whether a writer is at work.
func (w *writerWatch) poll(path string) (writing bool) {
	w.follow(path)
	var events [4096]byte
	for {
		n, err := unix.Read(w.fd, events[:])
		if err != nil {
			return w.writing
		}
		for rest := events[:n]; len(rest) > 0; {
			var e unix.InotifyEvent
			size, _ := binary.Decode(rest, binary.NativeEndian, &e) // the kernel gives only whole events
			name := bytes.TrimRight(rest[size:size+int(e.Len)], "\x00")
			if e.Mask&unix.IN_Q_OVERFLOW != 0 || int(e.Wd) == w.folder && string(name) == w.name {
				w.note(e.Mask)
			}
			rest = rest[size+int(e.Len):]
		}
	}
}

func (w *writerWatch) note(event uint32) {
	switch {
	case event&unix.IN_OPEN != 0:
		w.closed = false
	case event&unix.IN_MODIFY != 0: // which truncate(2) and utimensat(2) cause with no open, and so no close
		w.writing = !w.closed
	default: // no writer is at work on what has the name now
		w.closed, w.writing = true, false
	}
}
