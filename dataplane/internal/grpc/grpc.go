// Package grpc is what a proxy must know of gRPC beyond HTTP/2: how to
// recognise a call, and what its status means.
package grpc

import (
	"strconv"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// ContentType is that of a call, and of its reply.
const ContentType = "application/grpc"

// IsCall reports whether a request's Content-Type is gRPC's. gRPC-Web, which has
// its status in the body, is not.
func IsCall(contentType string) bool {
	rest, ok := strings.CutPrefix(contentType, ContentType)
	return ok && (rest == "" || rest[0] == '+' || rest[0] == ';')
}

// Status is the value of grpc-status.
type Status uint8

// The statuses that the proxy itself uses.
const (
	OK                Status = 0
	Unknown           Status = 2
	DeadlineExceeded  Status = 4
	PermissionDenied  Status = 7
	ResourceExhausted Status = 8
	Unimplemented     Status = 12
	Internal          Status = 13
	Unavailable       Status = 14
	Statuses          Status = 17 // the number of statuses
)

// statuses gives each its name, and the HTTP status that google.rpc.Code pairs it with.
var statuses = [Statuses]struct {
	name string
	http int
}{
	{"OK", 200}, {"CANCELLED", 499}, {"UNKNOWN", 500}, {"INVALID_ARGUMENT", 400}, {"DEADLINE_EXCEEDED", 504},
	{"NOT_FOUND", 404}, {"ALREADY_EXISTS", 409}, {"PERMISSION_DENIED", 403}, {"RESOURCE_EXHAUSTED", 429},
	{"FAILED_PRECONDITION", 400}, {"ABORTED", 409}, {"OUT_OF_RANGE", 400}, {"UNIMPLEMENTED", 501},
	{"INTERNAL", 500}, {"UNAVAILABLE", 503}, {"DATA_LOSS", 500}, {"UNAUTHENTICATED", 401},
}

// ParseStatus takes a missing or strange value for [Unknown].
func ParseStatus(text string) Status {
	n, err := strconv.ParseUint(text, 10, 8)
	if err != nil || n >= uint64(Statuses) {
		return Unknown
	}
	return Status(n)
}

func (s Status) String() string { return statuses[s].name }

// HTTP is the status that counts for metrics and ejection. A caller's own
// mistakes are in the 400s.
func (s Status) HTTP() int { return statuses[s].http }

// StatusOf is what a caller gets when the proxy itself fails its call.
func StatusOf(cause fault.Cause) Status {
	switch {
	case cause == fault.RequestTimeout, cause == fault.Stalled, cause == fault.RuleTimeout, cause == fault.AttemptTimeout:
		return DeadlineExceeded
	case cause == fault.HeadTooLarge, cause == fault.ReplyHeadTooLarge, cause == fault.RateLimited:
		return ResourceExhausted
	case cause == fault.BadRequest, cause == fault.BadReply, cause == fault.AmbiguousRequest:
		return Internal
	case cause == fault.NoRule:
		return Unimplemented
	case cause.Status() == PermissionDenied.HTTP():
		return PermissionDenied
	}
	return Unavailable
}
