package file

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writerWatch tells which files have been written to and not yet closed, as by "generate > file".
// Where inotify is refused or sees nothing, as on a network file system, it knows of no writer.
//
// Each file is watched twice. Its folder's watch sees a new file's first write, and its own sees
// writes under another name, as through a bind mount. Their events alternate, which also keeps
// inotify from reporting two opens in a row as one.
type writerWatch struct {
	fd    int // or -1
	paths map[string]fileWatches
	uses  map[watchName]*fileUse
}

// watchName is how an event names a file: by a watch descriptor and, if that is its folder's, a name.
type watchName struct {
	watch int
	name  string
}

type fileWatches struct{ folder, own watchName }

// fileUse is what one watch's events say of a file.
type fileUse struct {
	opens   int // readers' too, since inotify tells them apart only as they close
	writing bool
}

const writerEvents = unix.IN_OPEN | unix.IN_MODIFY | unix.IN_CLOSE | unix.IN_MOVED_TO | unix.IN_DELETE | unix.IN_EXCL_UNLINK

func newWriterWatch(paths []string) *writerWatch {
	fd, _ := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	w := &writerWatch{fd: fd}
	w.follow(paths)
	for _, names := range w.paths {
		w.uses[names.own].opens = 1 // a writer may have come before the watch
	}
	return w
}

func (w *writerWatch) close() { _ = unix.Close(w.fd) }

// follow moves the watches to where the paths' symlinks now lead. A missing file keeps its own.
func (w *writerWatch) follow(paths []string) {
	old := *w
	w.paths, w.uses = make(map[string]fileWatches), make(map[watchName]*fileUse)
	wanted := make(map[int]bool)
	for _, path := range paths {
		names := old.paths[path]
		if target, err := filepath.EvalSymlinks(path); err == nil {
			names = fileWatches{watchName{w.add(filepath.Dir(target)), filepath.Base(target)}, watchName{w.add(target), ""}}
		}
		w.paths[path] = names
		for _, name := range []watchName{names.folder, names.own} {
			w.uses[name], wanted[name.watch] = cmp.Or(old.uses[name], new(fileUse)), true
		}
	}
	for name := range old.uses {
		if !wanted[name.watch] {
			_, _ = unix.InotifyRmWatch(w.fd, uint32(name.watch))
		}
	}
}

// add returns the same descriptor for as long as the path leads to the same file or folder, or -1.
func (w *writerWatch) add(path string) int {
	watch, _ := unix.InotifyAddWatch(w.fd, path, writerEvents)
	return watch
}

// poll takes in what has happened to these files since the last.
func (w *writerWatch) poll(paths []string) {
	w.follow(paths)
	var events [4096]byte
	for {
		n, err := unix.Read(w.fd, events[:])
		if err != nil {
			return
		}
		for rest := events[:n]; len(rest) > 0; {
			var e unix.InotifyEvent
			size, _ := binary.Decode(rest, binary.NativeEndian, &e) // the kernel gives only whole events
			name := bytes.TrimRight(rest[size:size+int(e.Len)], "\x00")
			if e.Mask&unix.IN_Q_OVERFLOW != 0 { // a close may be among the lost events
				for _, use := range w.uses {
					*use = fileUse{}
				}
			} else if use := w.uses[watchName{int(e.Wd), string(name)}]; use != nil {
				use.note(e.Mask)
			}
			rest = rest[size+int(e.Len):]
		}
	}
}

// writing reports whether the last poll, which must have had this path, found a writer at work on it.
func (w *writerWatch) writing(path string) bool {
	names := w.paths[path]
	return w.uses[names.folder].writing || w.uses[names.own].writing
}

func (u *fileUse) note(event uint32) {
	switch {
	case event&unix.IN_OPEN != 0:
		u.opens++
	case event&unix.IN_MODIFY != 0: // which truncate(2) and utimensat(2) cause with no open, and so no close
		u.writing = u.opens > 0
	case event&unix.IN_CLOSE_NOWRITE != 0 && u.opens > 1:
		u.opens--
	default: // no writer is at work on what has the name now
		*u = fileUse{}
	}
}
