// Package gatewayapi finds Gateway API's own files in Go's module cache, at the
// version that go.mod pins. None of them is in this repository.
package gatewayapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Module has the types and the CRDs.
const Module = "sigs.k8s.io/gateway-api"

// Channel is one of a release's two sets of CRDs.
type Channel string

const (
	Standard     Channel = "standard"
	Experimental Channel = "experimental" // which adds retries
)

// Folder returns that of a module which the working directory's go.mod requires.
func Folder(ctx context.Context, module string) (string, error) {
	output, err := exec.CommandContext(ctx, "go", "mod", "download", "-json", module).Output()
	if err != nil {
		return "", fmt.Errorf("find the module %s: %w\n%s", module, err, output)
	}
	var found struct{ Dir string }
	err = json.Unmarshal(output, &found)
	return found.Dir, err
}

// RouteCRDs returns the two CRDs that Weir reads, in YAML.
func RouteCRDs(ctx context.Context, channel Channel) ([]string, error) {
	folder, err := Folder(ctx, Module)
	if err != nil {
		return nil, err
	}
	prefix := filepath.Join(folder, "config/crd", string(channel), "gateway.networking.k8s.io_")
	http, err1 := os.ReadFile(prefix + "httproutes.yaml")
	grpc, err2 := os.ReadFile(prefix + "grpcroutes.yaml")
	return []string{string(http), string(grpc)}, errors.Join(err1, err2)
}
