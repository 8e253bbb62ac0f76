package main

import (
	"io"
	"log"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// setUp returns a tag in an empty registry, and a tarball for each architecture.
func setUp(t *testing.T, arches ...string) (tag name.Tag, tarballs []string) {
	t.Helper()
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(server.Close)
	tag, err := name.NewTag(server.Listener.Addr().String() + "/team/app:1")
	if err != nil {
		t.Fatal(err)
	}
	for _, arch := range arches {
		path := filepath.Join(t.TempDir(), "app.tar")
		image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: arch})
		if err == nil {
			err = tarball.WriteToFile(path, tag, image)
		}
		if err != nil {
			t.Fatal(err)
		}
		tarballs = append(tarballs, path)
	}
	return tag, tarballs
}

func TestEachArchitecturePullsItsOwnImage(t *testing.T) {
	arches := []string{"amd64", "arm64"}
	tag, tarballs := setUp(t, arches...)
	digest, err := push(tag.String(), tarballs)
	if err != nil {
		t.Fatal(err)
	}
	if served, err := remote.Head(tag); err != nil || served.Digest != digest {
		t.Errorf("the registry serves %+v, %v; want %s", served, err, digest)
	}
	for _, arch := range arches {
		image, err := remote.Image(tag, remote.WithPlatform(v1.Platform{OS: "linux", Architecture: arch}))
		if err != nil {
			t.Fatal(err)
		}
		if config, err := image.ConfigFile(); err != nil || config.Architecture != arch {
			t.Errorf("%s pulls %+v, %v", arch, config, err)
		}
	}
}

func TestNothingIsPushedIfATarballIsMissing(t *testing.T) {
	tag, tarballs := setUp(t, "amd64")
	if _, err := push(tag.String(), append(tarballs, "missing.tar")); err == nil || !strings.Contains(err.Error(), "missing.tar") {
		t.Errorf("got %v", err)
	}
	if repositories, err := remote.Catalog(t.Context(), tag.Registry); err != nil || len(repositories) > 0 {
		t.Errorf("the registry holds %v, %v", repositories, err)
	}
}

// The tarball is missing too, so this could reach no registry if the name passed.
func TestNameWithNoRegistryIsRefused(t *testing.T) {
	if _, err := push("team/app:1", []string{"missing.tar"}); err == nil || !strings.Contains(err.Error(), "image name") {
		t.Errorf("got %v", err)
	}
}
