package discovery

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
)

// refusal is why a call is turned away. The caller is told the message, and
// the reason, which is from a closed list, labels a metric.
type refusal struct {
	// reason is a label of weir_controller_refusals_total. docs/reference/metrics.md lists them.
	reason  string
	code    codes.Code
	message string
}

func refusalf(reason string, code codes.Code, format string, args ...any) error {
	return &refusal{reason: reason, code: code, message: fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return r.message }

// GRPCStatus is what gRPC sends for the error.
func (r *refusal) GRPCStatus() *status.Status { return status.New(r.code, r.message) }

// refuse counts and logs err if it is a refusal, and returns it. Anybody who can
// reach the port can cause one, so the log is rate-limited.
func (s *Server) refuse(ctx context.Context, call string, err error) error {
	if r, ok := errors.AsType[*refusal](err); ok {
		s.refusals.WithLabelValues(call, r.reason).Inc()
		allowed := s.logLimit.Allow()
		if from, ok := peer.FromContext(ctx); ok && allowed {
			s.config.Log.Warn("refused a call", "call", call, "reason", r.reason, "from", from.Addr.String(), "error", r.message)
		}
	}
	return err
}
