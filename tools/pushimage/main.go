// Pushimage pushes the tarballs that mkimage wrote, one for each architecture,
// as one image. It needs no Docker, but signs in with Docker's credentials.
//
//	pushimage REGISTRY/NAME:TAG TARBALL...
package main

import (
	"fmt"
	"os"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: pushimage REGISTRY/NAME:TAG TARBALL...")
		os.Exit(2)
	}
	digest, err := push(os.Args[1], os.Args[2:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "pushimage:", err)
		os.Exit(1)
	}
	fmt.Printf("Pushed %s@%s\n", os.Args[1], digest)
}

func push(destination string, tarballs []string) (v1.Hash, error) {
	// Strict, or a name with no host would mean Docker Hub.
	tag, err := name.NewTag(destination, name.StrictValidation)
	if err != nil {
		return v1.Hash{}, fmt.Errorf("image name %q: %w", destination, err)
	}
	index, err := indexOf(tarballs)
	if err != nil {
		return v1.Hash{}, err
	}
	if err := remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return v1.Hash{}, fmt.Errorf("push %s: %w", tag, err)
	}
	return index.Digest()
}

// indexOf lists each image under its own platform. The list is of Docker's
// kind, as the images are: some registries refuse a mixture.
func indexOf(tarballs []string) (v1.ImageIndex, error) {
	index := mutate.IndexMediaType(empty.Index, types.DockerManifestList)
	for _, path := range tarballs {
		image, err := tarball.ImageFromPath(path, nil)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		config, err := image.ConfigFile()
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index, nil
}
