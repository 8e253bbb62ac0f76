package main

import (
	"crypto/x509"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/dataplane"
	"github.com/weirmesh/weir/internal/mesh"
)

const defaultServiceName = "weir-proxy"

// tracingText is the settings of tracing as they were written.
type tracingText struct{ endpoint, ratio, serviceName string }

func (t *tracingText) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&t.endpoint, "tracing-endpoint", "", "send spans to an OTLP `COLLECTOR`: HOST:4317 for gRPC, or http://HOST:4318")
	cmd.Flags().StringVar(&t.ratio, "tracing-sample-ratio", mesh.DefaultSampleRatio, "the `SHARE` of requests with no traceparent that begin a trace")
	cmd.Flags().StringVar(&t.serviceName, "tracing-service-name", defaultServiceName, "the service `NAME` of the spans")
}

// parse returns nil if tracing is off.
func (t *tracingText) parse() (*dataplane.Tracing, error) {
	ratio, err := mesh.ParseSampleRatio(t.ratio)
	if err != nil {
		return nil, fmt.Errorf("tracing's sample ratio: %w", err)
	}
	if t.endpoint == "" {
		return nil, nil
	}
	collector, err := mesh.ParseCollector(t.endpoint)
	if err != nil {
		return nil, fmt.Errorf("tracing's endpoint: %w", err)
	}
	return &dataplane.Tracing{Collector: collector, SampleRatio: ratio, ServiceName: strings.ToValidUTF8(t.serviceName, "?")}, nil
}

// sidecarTracing reads the injector's variables.
func sidecarTracing() (*dataplane.Tracing, error) {
	text := tracingText{os.Getenv(mesh.TracingEndpointVariable), os.Getenv(mesh.SampleRatioVariable), defaultServiceName}
	t, err := text.parse()
	if t == nil {
		return nil, err
	}
	t.Pod, t.PodUID, t.Node = os.Getenv(mesh.PodNameVariable), os.Getenv(mesh.PodUIDVariable), os.Getenv(mesh.NodeNameVariable)
	if bundle := os.Getenv(mesh.TracingCAVariable); bundle != "" {
		t.Roots = x509.NewCertPool()
		if found := t.Roots.AppendCertsFromPEM([]byte(bundle)); !found {
			return nil, fmt.Errorf("%s has no certificate in PEM", mesh.TracingCAVariable)
		}
	}
	return t, nil
}
