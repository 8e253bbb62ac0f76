// Command collector is the OpenTelemetry Collector's own OTLP receiver, with nothing behind it. It takes
// gRPC on port 4317 and HTTP on 4318, and prints each batch of spans as a line of OTLP's JSON.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/pdata/ptrace"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	metricnoop "go.opentelemetry.io/otel/metric/noop"
	tracenoop "go.opentelemetry.io/otel/trace/noop"
	"go.uber.org/zap"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()

	factory := otlpreceiver.NewFactory()
	config := factory.CreateDefaultConfig()
	endpoints := confmap.NewFromStringMap(map[string]any{"protocols::grpc::endpoint": ":4317", "protocols::http::endpoint": ":4318"})
	if err := endpoints.Unmarshal(config); err != nil {
		return err
	}
	printer, err := consumer.NewTraces(printBatch)
	if err != nil {
		return err
	}
	otlp, err := factory.CreateTraces(ctx, receiver.Settings{
		ID:                component.NewID(factory.Type()),
		TelemetrySettings: component.TelemetrySettings{Logger: zap.NewNop(), TracerProvider: tracenoop.NewTracerProvider(), MeterProvider: metricnoop.NewMeterProvider()},
	}, config, printer)
	if err != nil {
		return err
	}
	if err := otlp.Start(ctx, host{}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func printBatch(_ context.Context, batch ptrace.Traces) error {
	text, err := new(ptrace.JSONMarshaler).MarshalTraces(batch)
	if err == nil {
		_, err = fmt.Printf("%s\n", text)
	}
	return err
}

type host struct{}

func (host) GetExtensions() map[component.ID]component.Component { return nil }
