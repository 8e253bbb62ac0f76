// Mkimage packs one static program into a container image, as a tarball that
// Docker, kind and containerd can load. The same input gives the same bytes.
package main

import (
	"archive/tar"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

const binDir = "/usr/local/bin"

type spec struct {
	binary, name, arch, version, out string
	user                             uint
}

func main() {
	var s spec
	flag.StringVar(&s.binary, "binary", "", "the static Linux program to run")
	flag.StringVar(&s.name, "name", "", "the image's name, as REGISTRY/NAME:TAG")
	flag.StringVar(&s.arch, "arch", "amd64", "the program's architecture")
	flag.StringVar(&s.version, "version", "", "the version to label the image with")
	flag.StringVar(&s.out, "out", "", "the tarball to write")
	flag.UintVar(&s.user, "user", 0, "the user and group ID to run as")
	flag.Parse()
	if err := s.write(); err != nil {
		fmt.Fprintln(os.Stderr, "mkimage:", err)
		os.Exit(1)
	}
}

func (s spec) write() error {
	if s.user == 0 {
		return errors.New("-user must be set, and not to root")
	}
	tag, err := name.NewTag(s.name, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("image name %q: %w", s.name, err)
	}
	program, err := os.ReadFile(s.binary)
	if err != nil {
		return err
	}
	entrypoint := path.Join(binDir, filepath.Base(s.binary))
	layer, err := layerWith(entrypoint, program)
	if err != nil {
		return fmt.Errorf("pack %s: %w", s.binary, err)
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS:           "linux",
		Architecture: s.arch,
		RootFS:       v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{entrypoint},
			Env:        []string{"PATH=" + binDir},
			// A number, because the kubelet cannot check runAsNonRoot against a name.
			User: fmt.Sprintf("%d:%[1]d", s.user),
			Labels: map[string]string{
				"org.opencontainers.image.source":   "https://github.com/weirmesh/weir",
				"org.opencontainers.image.licenses": "Apache-2.0",
				"org.opencontainers.image.version":  s.version,
			},
		},
	})
	if err != nil {
		return err
	}
	image, err = mutate.AppendLayers(image, layer)
	if err != nil {
		return err
	}
	return tarball.WriteToFile(s.out, tag, image)
}

// layerWith returns a layer that holds one program, owned by root.
func layerWith(file string, program []byte) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, header := range []*tar.Header{
		{Typeflag: tar.TypeDir, Name: "usr/", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "usr/local/", Mode: 0o755},
		{Typeflag: tar.TypeDir, Name: "usr/local/bin/", Mode: 0o755},
		{Typeflag: tar.TypeReg, Name: file[1:], Mode: 0o555, Size: int64(len(program))},
	} {
		if err := w.WriteHeader(header); err != nil {
			return nil, err
		}
	}
	if _, err := w.Write(program); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching)
}
