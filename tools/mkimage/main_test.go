package main

import (
	"archive/tar"
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newSpec(t *testing.T) spec {
	t.Helper()
	dir := t.TempDir()
	s := spec{binary: filepath.Join(dir, "app"), name: "local.test/app:1", arch: "arm64", user: 1234, out: filepath.Join(dir, "app.tar")}
	must(t, os.WriteFile(s.binary, []byte("program"), 0o600))
	return s
}

func TestImageRunsItsProgramAsTheGivenUser(t *testing.T) {
	s := newSpec(t)
	must(t, s.write())

	tag, err := name.NewTag(s.name)
	must(t, err)
	image, err := tarball.ImageFromPath(s.out, &tag)
	must(t, err)
	file, err := image.ConfigFile()
	must(t, err)
	if file.Config.User != "1234:1234" || file.Platform().String() != "linux/arm64" {
		t.Errorf("the image runs as %s on %s", file.Config.User, file.Platform())
	}

	files := mutate.Extract(image)
	defer files.Close()
	for archive := tar.NewReader(files); ; {
		header, err := archive.Next()
		if err != nil {
			t.Fatalf("looking for %s: %v", file.Config.Entrypoint, err)
		}
		if "/"+header.Name == file.Config.Entrypoint[0] {
			if content, _ := io.ReadAll(archive); string(content) != "program" || header.Mode != 0o555 {
				t.Errorf("the entry point holds %q with mode %o", content, header.Mode)
			}
			return
		}
	}
}

func TestSameProgramGivesTheSameImage(t *testing.T) {
	var tarballs [2][]byte
	for i := range tarballs {
		s := newSpec(t)
		must(t, os.Chtimes(s.binary, time.Time{}, time.Unix(int64(i)*3600, 0)))
		must(t, s.write())
		var err error
		tarballs[i], err = os.ReadFile(s.out)
		must(t, err)
	}
	if !bytes.Equal(tarballs[0], tarballs[1]) {
		t.Error("two builds differ")
	}
}

func TestBadSettingsWriteNoImage(t *testing.T) {
	for fault, spoil := range map[string]func(*spec){
		"root":       func(s *spec) { s.user = 0 },
		"no tag":     func(s *spec) { s.name = "local.test/app:" },
		"no program": func(s *spec) { s.binary += ".missing" },
	} {
		s := newSpec(t)
		spoil(&s)
		err := s.write()
		if _, statErr := os.Stat(s.out); err == nil || statErr == nil {
			t.Errorf("%s: got error %v; tarball written: %t", fault, err, statErr == nil)
		}
	}
}
