//go:build linux

// Package released builds the last release's proxy from the repository's history,
// for the tests and benchmarks that set it beside today's.
package released

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
)

// Commit is the last release's.
const Commit = "6db7533e537fd18770c0b15b642dd1fb6a611d06"

// ErrNoHistory says that the working directory is in no clone that has [Commit], as a shallow one does not.
var ErrNoHistory = errors.New("no Git history back to the released commit")

// BuildProxy compiles the released weir-proxy to path. It has the flags of today's Makefile, so
// that two programs differ only in their source, and share compiled libraries. Its version is [Commit].
func BuildProxy(ctx context.Context, path string) error {
	program, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	source, err := os.MkdirTemp("", "weir-released-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)
	if err := extract(ctx, source); err != nil {
		return err
	}
	_, err = standalone.Go(ctx, "-C", source, "build", "-buildvcs=false", "-tags", "grpcnotrace",
		"-ldflags", "-s -w -X github.com/weirmesh/weir/internal/version.version="+Commit, "-o", program, "./cmd/weir-proxy")
	return err
}

func extract(ctx context.Context, folder string) error {
	// From any other folder, Git would archive only that one.
	top, err := proc.Output(exec.CommandContext(ctx, "git", "rev-parse", "--show-toplevel"))
	archive := filepath.Join(folder, "source.tar")
	if err == nil {
		_, err = proc.Output(exec.CommandContext(ctx, "git", "-C", strings.TrimSpace(top), "archive", "--output", archive, Commit))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrNoHistory, err)
	}
	_, err = proc.Output(exec.CommandContext(ctx, "tar", "--extract", "--file", archive, "--directory", folder))
	return err
}
