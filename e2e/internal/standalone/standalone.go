//go:build linux

// Package standalone builds weir-proxy and talks to a running one's admin server.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"strings"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

const program = "github.com/weirmesh/weir/cmd/weir-proxy"

// Build compiles weir-proxy to path, from the module of the working directory.
func Build(ctx context.Context, path string) error {
	if _, err := Go(ctx, "build", "-o", path, program); err != nil {
		return err
	}
	// "go test" caches a result until a file or folder that the test itself
	// opened has changed. It does not see what the compiler opened.
	folders, err := Go(ctx, "list", "-deps", "-f", "{{if and .Module .Module.Main}}{{.Dir}}{{end}}", program)
	if err != nil {
		return err
	}
	for folder := range strings.Lines(folders) {
		if _, err := os.ReadDir(strings.TrimSuffix(folder, "\n")); err != nil {
			return err
		}
	}
	return nil
}

// Go runs the go command without cgo, as the Makefile does, and returns its output.
func Go(ctx context.Context, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	return proc.Output(cmd)
}

// Get asks the admin server for a path, and returns the status and the body.
func Get(ctx context.Context, admin netip.AddrPort, path string) (status int, body string, err error) {
	ctx, cancel := context.WithTimeout(ctx, proc.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin.String()+path, nil)
	if err != nil {
		return 0, "", err
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	return reply.StatusCode, string(text), err
}

// AwaitReady returns when the proxy's /ready says so. Unlike a connection to a
// service, that leaves no trace in the metrics or at the endpoints.
func AwaitReady(ctx context.Context, proxy *proc.Process, admin netip.AddrPort) error {
	return proc.Await(ctx, "the proxy to be ready", func() (bool, error) {
		status, _, err := Get(ctx, admin, "/ready")
		return err == nil && status == http.StatusOK, proxy.Err()
	})
}

// ErrNoSeries says that a metric has no series with the given labels.
var ErrNoSeries = errors.New("no such series")

// Metric scrapes a server, and returns the [Sum] of one of its metrics.
func Metric(ctx context.Context, admin netip.AddrPort, name string, labels model.LabelSet) (int, error) {
	status, body, err := Get(ctx, admin, "/metrics")
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", name, err)
	}
	if status != http.StatusOK {
		return 0, fmt.Errorf("read %s: /metrics answered %d", name, status)
	}
	return Sum(body, name, labels)
}

// Sum adds up the series of name that have the given labels, in the text of a
// scrape. With none, it returns [ErrNoSeries].
func Sum(scrape, name string, labels model.LabelSet) (int, error) {
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(scrape))
	var samples model.Vector
	if err == nil && families[name] != nil {
		samples, err = expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families[name])
	}
	if err != nil {
		return 0, fmt.Errorf("read %s: %w", name, err)
	}
	sum, found := 0, false
	for _, s := range samples {
		if has := model.LabelSet(s.Metric); has.Merge(labels).Equal(has) {
			sum, found = sum+int(s.Value), true
		}
	}
	if !found {
		return 0, fmt.Errorf("%w: %s%s", ErrNoSeries, name, labels)
	}
	return sum, nil
}
