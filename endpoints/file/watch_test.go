package file

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/testpki"
)

const (
	testDeadline = 10 * time.Second
	never        = 24 * time.Hour
)

// watched is a running Watch, seen from the proxy's side.
type watched struct {
	t       *testing.T
	path    string
	reload  chan os.Signal
	batches chan string
	log     logLines
	refuse  atomic.Bool // makes apply fail
}

type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func tempFile(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weir.yaml")
	writeFile(t, path, text)
	return path
}

func startWatch(t *testing.T, path string, options watchOptions) *watched {
	t.Helper()
	f, err := Load(path)
	if err != nil {
		t.Fatal(err)
	}
	w := &watched{t: t, path: path, reload: make(chan os.Signal), batches: make(chan string, 100), log: make(logLines, 100)}
	done := make(chan error)
	go func() {
		done <- f.watch(t.Context(), slog.New(slog.NewTextHandler(w.log, nil)), w.reload, w.apply, options)
	}()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Errorf("Watch returned %v", err)
		}
		if len(w.batches) > 0 {
			t.Errorf("unexpected batch %s", <-w.batches)
		}
	})
	return w
}

func (w *watched) apply(updates []endpoints.Update) error {
	if w.refuse.Load() {
		return errors.New("address already in use")
	}
	var parts []string
	for _, u := range updates {
		subject := u.Name.String()
		if u.Address.IsValid() {
			subject += u.Address.String()
		}
		if u.Service == nil {
			parts = append(parts, subject+" removed")
			continue
		}
		if !u.Snapshot {
			w.t.Errorf("the update for %s is no snapshot", u.Address)
		}
		part := fmt.Sprintf("%s %s/%s", subject, u.Service.ID.Name, u.Service.Protocol)
		for _, e := range u.Added {
			part += " " + e.Address.String()
		}
		parts = append(parts, part)
		// What an update holds is the receiver's to change.
		clear(u.Added)
		*u.Service = endpoints.Service{}
	}
	w.batches <- strings.Join(parts, "; ")
	return nil
}

func (w *watched) wantBatch(want string) {
	w.t.Helper()
	select {
	case got := <-w.batches:
		if got != want {
			w.t.Fatalf("got batch  %s\nwant batch %s", got, want)
		}
	case <-time.After(testDeadline):
		w.t.Fatalf("no batch came; want %s", want)
	}
}

// wantLog skips lines until one contains want.
func (w *watched) wantLog(want string) {
	w.t.Helper()
	deadline := time.After(testDeadline)
	for {
		select {
		case line := <-w.log:
			if strings.Contains(line, want) {
				return
			}
			w.t.Log(line)
		case <-deadline:
			w.t.Fatalf("nothing was logged with %q", want)
		}
	}
}

// watchOnFakeClock runs scenario against smallFile, once it has been applied. The
// file is real; the clock moves only when every goroutine waits for it.
func watchOnFakeClock(t *testing.T, poll time.Duration, scenario func(*testing.T, *watched)) {
	synctest.Test(t, func(t *testing.T) {
		w := startWatch(t, tempFile(t, smallFile), watchOptions{poll: poll})
		w.wantBatch(smallBatch)
		scenario(t, w)
	})
}

var editedFile = strings.Replace(smallFile, "9001", "9002", 1)

const editedBatch = "127.0.0.1:8080 web/auto 127.0.0.1:9002"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWatchReturnsTheErrorOfTheFirstApply(t *testing.T) {
	want := errors.New("address already in use")
	err := mustParse(t, smallFile).Watch(t.Context(), slog.New(slog.DiscardHandler), nil, func([]endpoints.Update) error { return want })
	if !errors.Is(err, want) {
		t.Errorf("got %v, want %v", err, want)
	}
}

func TestWatchEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	must(t, mustParse(t, smallFile).Watch(ctx, slog.New(slog.DiscardHandler), nil, func([]endpoints.Update) error {
		cancel()
		return nil
	}))
}

func TestEditInPlaceIsApplied(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, editedFile)
		w.wantBatch(editedBatch)
	})
}

func TestRenameIntoPlaceIsApplied(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path+".new", editedFile)
		must(t, os.Rename(w.path+".new", w.path))
		w.wantBatch(editedBatch)
	})
}

func TestConfigMapSymlinkSwapIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		project := func(version, text string) {
			must(t, os.Mkdir(filepath.Join(dir, version), 0o700))
			writeFile(t, filepath.Join(dir, version, "weir.yaml"), text)
			must(t, os.Symlink(version, filepath.Join(dir, "..data_tmp")))
			must(t, os.Rename(filepath.Join(dir, "..data_tmp"), filepath.Join(dir, "..data")))
		}
		project("..1", smallFile)
		must(t, os.Symlink("..data/weir.yaml", filepath.Join(dir, "weir.yaml")))
		w := startWatch(t, filepath.Join(dir, "weir.yaml"), watchOptions{poll: time.Second})
		w.wantBatch(smallBatch)
		project("..2", editedFile)
		w.wantBatch(editedBatch)
	})
}

func TestSignalReloadsAtOnce(t *testing.T) {
	watchOnFakeClock(t, never, func(t *testing.T, w *watched) {
		writeFile(t, w.path, editedFile)
		w.reload <- syscall.SIGHUP
		w.wantBatch(editedBatch)
	})
}

func TestHalfWrittenFileIsNotApplied(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, editedFile)
		time.Sleep(1500 * time.Millisecond) // one reading sees the half
		writeFile(t, w.path, editedFile+"    protocol: tcp\n")
		w.wantBatch("127.0.0.1:8080 web/tcp 127.0.0.1:9002")
	})
}

// wantOnlyTheWholeOf writes a valid half of a file, and the rest a minute later.
func (w *watched) wantOnlyTheWholeOf(writer *os.File) {
	w.t.Helper()
	_, err := writer.WriteString(editedFile)
	must(w.t, err)
	time.Sleep(time.Minute)
	_, err = writer.WriteString("    protocol: tcp\n")
	must(w.t, errors.Join(err, writer.Close()))
	w.wantBatch("127.0.0.1:8080 web/tcp 127.0.0.1:9002")
}

func TestFileIsNotAppliedWhileItsWriterHasItOpen(t *testing.T) {
	for name, prepare := range map[string]func(path string) error{"in place": func(string) error { return nil }, "made anew": os.Remove} {
		t.Run(name, func(t *testing.T) {
			watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
				must(t, prepare(w.path))
				writer, err := os.Create(w.path)
				must(t, err)
				w.wantOnlyTheWholeOf(writer)
			})
		})
	}
}

func TestWriterUnderAnotherNameIsAwaited(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		link := filepath.Join(t.TempDir(), "link")
		must(t, os.Link(w.path, link))
		writer, err := os.Create(link)
		must(t, err)
		w.wantOnlyTheWholeOf(writer)
	})
}

// inotify reports two like events in a row as one.
func TestReaderThatOpensWithTheWriterDoesNotHideIt(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		reader, err := os.Open(w.path)
		must(t, err)
		writer, err := os.OpenFile(w.path, os.O_WRONLY, 0)
		must(t, errors.Join(err, reader.Close()))
		w.wantOnlyTheWholeOf(writer)
	})
}

func TestWriterThatOpenedBeforeTheWatchIsAwaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := tempFile(t, smallFile)
		writer, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(t, err)
		w := startWatch(t, path, watchOptions{poll: time.Second})
		w.wantBatch(smallBatch)
		w.wantOnlyTheWholeOf(writer)
	})
}

func TestChangeWithNoOpenDoesNotHoldBackAnEdit(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, editedFile)
		time.Sleep(1500 * time.Millisecond) // the watch's own reading is an open, and no writer's
		must(t, os.Truncate(w.path, int64(len(editedFile))))
		w.wantBatch(editedBatch)
	})
}

// smallBatch is smallFile's, which is sent again when its roots change.
const smallBatch = "127.0.0.1:8080 web/auto 127.0.0.1:9001"

// watchRoots is watchOnFakeClock for a file that names a PEM file of roots.
func watchRoots(t *testing.T, scenario func(t *testing.T, w *watched, roots string)) {
	synctest.Test(t, func(t *testing.T) {
		path := tempFile(t, smallFile+"    tls: {caFile: ca.pem}\n")
		roots := filepath.Join(filepath.Dir(path), "ca.pem")
		writeFile(t, roots, testpki.NewRoot().CertPEM())
		w := startWatch(t, path, watchOptions{poll: time.Second})
		w.wantBatch(smallBatch)
		scenario(t, w, roots)
	})
}

func TestTouchedFileDoesNotHoldBackACertificate(t *testing.T) {
	watchRoots(t, func(t *testing.T, w *watched, roots string) {
		must(t, os.Chtimes(w.path, time.Time{}, time.Now())) // inotify reports this as a write
		writeFile(t, roots, testpki.NewRoot().CertPEM())
		w.wantBatch(smallBatch)
	})
}

func TestBundleIsNotAppliedWhileItsWriterHasItOpen(t *testing.T) {
	watchRoots(t, func(t *testing.T, w *watched, roots string) {
		writer, err := os.Create(roots)
		must(t, err)
		for range 2 {
			_, err = writer.WriteString(testpki.NewRoot().CertPEM())
			must(t, err)
			time.Sleep(time.Minute)
		}
		if len(w.batches) > 0 {
			t.Fatal("the bundle was applied before it was closed")
		}
		w.wantLog("file=" + roots)
		must(t, writer.Close())
		w.wantBatch(smallBatch)
	})
}

func TestFileThatItsWriterKeepsOpenIsLoggedAndTakenOnASignal(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writer, err := os.Create(w.path)
		must(t, err)
		defer writer.Close()
		_, err = writer.WriteString(editedFile)
		must(t, err)
		w.wantLog("still being written")
		w.reload <- syscall.SIGHUP
		w.wantBatch(editedBatch)
	})
}

func TestOnlyChangedServicesAreSentAndRemovalsComeFirst(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		const api = "  - {name: api, listen: %q, endpoints: [127.0.0.1:9003], policy: {retries: {attempts: %d}}}\n"
		writeFile(t, w.path, smallFile+fmt.Sprintf(api, "127.0.0.1:8081", 1))
		w.wantBatch("127.0.0.1:8081 api/auto 127.0.0.1:9003")
		writeFile(t, w.path, smallFile+fmt.Sprintf(api, "127.0.0.1:8081", 2))
		w.wantBatch("127.0.0.1:8081 api/auto 127.0.0.1:9003")
		writeFile(t, w.path, smallFile+fmt.Sprintf(api, ":8081", 2))
		w.wantBatch("127.0.0.1:8081 removed; [::]:8081 api/auto 127.0.0.1:9003")
	})
}

func TestEditThatChangesNoMeaningSendsNothing(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, smallFile+"    protocol: auto # the default\n")
		w.wantLog("file reloaded")
	})
}

func TestBadEditIsLoggedOnceAndTheOldSettingsStay(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, editedFile+"workers: many\n")
		w.wantLog("weir.yaml:5: workers:")
		time.Sleep(time.Minute)
		if len(w.log)+len(w.batches) > 0 {
			t.Errorf("%d more lines and %d batches followed", len(w.log), len(w.batches))
		}
		must(t, os.Remove(w.path))
		w.wantLog("no such file")
		writeFile(t, w.path, editedFile)
		w.wantBatch(editedBatch)
	})
}

func TestRefusedEditIsSentWholeOnTheNextSignal(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		w.refuse.Store(true)
		writeFile(t, w.path, strings.Replace(smallFile, "8080", "8081", 1))
		w.wantLog("address already in use")
		w.refuse.Store(false)
		w.reload <- syscall.SIGHUP
		w.wantBatch("127.0.0.1:8080 removed; 127.0.0.1:8081 web/auto 127.0.0.1:9001")
	})
}

func TestSettingsThatNeedARestartAreNamedAndTheRestApplied(t *testing.T) {
	watchOnFakeClock(t, time.Second, func(t *testing.T, w *watched) {
		writeFile(t, w.path, editedFile+"workers: 2\nlimits: {headTimeout: 1s}\n")
		w.wantBatch(editedBatch)
		w.wantLog(`need a restart" file=` + w.path + ` keys="[limits.headTimeout workers]"`)
	})
}

func TestPipeIsReadOnlyOnce(t *testing.T) {
	r, pipe, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { r.Close() })
	_, err = pipe.WriteString(smallFile)
	must(t, errors.Join(err, pipe.Close()))
	w := startWatch(t, fmt.Sprintf("/dev/fd/%d", r.Fd()), watchOptions{poll: never})
	w.wantBatch(smallBatch)
	w.reload <- syscall.SIGHUP
	w.wantLog("file reloaded")
}
