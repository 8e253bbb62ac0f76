// Package standalone builds weir-proxy and reads a running one's metrics.
package standalone

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Build compiles weir-proxy to path, from the module of the working directory.
func Build(ctx context.Context, path string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-o", path, "github.com/weirmesh/weir/cmd/weir-proxy")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build weir-proxy: %w\n%s", err, output)
	}
	return nil
}

// Metric returns the sum of the series of name that have the given labels.
// It is an error if there is none.
func Metric(ctx context.Context, admin netip.AddrPort, name string, labels model.LabelSet) (int, error) {
	samples, err := scrape(ctx, admin, name)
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
		return 0, fmt.Errorf("the proxy exports no %s%s", name, labels)
	}
	return sum, nil
}

func scrape(ctx context.Context, admin netip.AddrPort, name string) (model.Vector, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin.String()+"/metrics", nil)
	if err != nil {
		return nil, err
	}
	reply, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("/metrics answered %s", reply.Status)
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(reply.Body)
	if err != nil || families[name] == nil {
		return nil, err
	}
	return expfmt.ExtractSamples(&expfmt.DecodeOptions{}, families[name])
}
