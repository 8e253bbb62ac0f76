package otlp

import (
	"context"
	"crypto/tls"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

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

func bytesField(message []byte, number protowire.Number) []byte {
	value, _ := protowire.ConsumeBytes(seek(message, number, protowire.BytesType))
	return value
}

// numberField takes a negative number for zero.
func numberField(message []byte, number protowire.Number) uint64 {
	value, _ := protowire.ConsumeVarint(seek(message, number, protowire.VarintType))
	return uint64(max(int64(value), 0))
}

// seek returns a message from the value of a field on, or nil.
func seek(message []byte, number protowire.Number, kind protowire.Type) []byte {
	for {
		haveNumber, haveKind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if haveNumber == number && haveKind == kind {
			_, _, tag := protowire.ConsumeTag(message)
			return message[tag:]
		}
		message = message[length:]
	}
}
