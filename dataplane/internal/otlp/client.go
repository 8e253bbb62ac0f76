package otlp

import (
	"context"
	"crypto/tls"
	"time"

	"github.com/weirmesh/weir/internal/version"
)

// maxReply bounds what is read of a reply's head, and of its body.
const maxReply = 64 << 10

// client is one of OTLP's two transports.
type client interface {
	// export sends a request that is in two parts, and returns the ExportTraceServiceResponse.
	export(ctx context.Context, start, spans []byte) ([]byte, *failure)
	close()
}

// failure is an export that the collector has not taken.
type failure struct {
	cause string
	// retry says that OTLP allows another try, and throttle how long the collector has asked to wait.
	retry    bool
	throttle time.Duration
}

func newClient(config *Config) (client, error) {
	var security *tls.Config
	if config.Collector.TLS {
		security = &tls.Config{RootCAs: config.Roots, MinVersion: tls.VersionTLS12}
	}
	if config.Collector.Path == "" {
		return newGRPCClient(config, security)
	}
	return newHTTPClient(config, security), nil
}

func userAgent() string { return program + "/" + version.String() }

// partialSuccess reads an ExportTraceServiceResponse. One that is malformed rejects nothing.
func partialSuccess(reply []byte) (rejected uint64, message string) {
	const partial, rejectedSpans, errorMessage = 1, 1, 2
	reply = bytesField(reply, partial)
	return numberField(reply, rejectedSpans), string(bytesField(reply, errorMessage))
}
