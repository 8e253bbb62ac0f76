package grpc

import (
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

func TestOnlyGRPCProperIsACall(t *testing.T) {
	for contentType, want := range map[string]bool{
		"application/grpc": true, "application/grpc+proto": true, "application/grpc;x=y": true,
		"application/grpc-web": false, "application/json": false, "": false,
	} {
		if IsCall(contentType) != want {
			t.Errorf("%q: want %v", contentType, want)
		}
	}
}

func TestNamesAreGRPCsOwn(t *testing.T) {
	for status := range Statuses {
		var code codes.Code
		if err := code.UnmarshalJSON([]byte(`"` + status.String() + `"`)); err != nil || code != codes.Code(status) {
			t.Errorf("%d is %s here, and that is %d in grpc-go: %v", status, status, code, err)
		}
	}
}

func TestStrangeStatusIsUnknown(t *testing.T) {
	for text, want := range map[string]Status{"0": OK, "16": 16, "17": Unknown, "": Unknown, "-1": Unknown, "999": Unknown} {
		if got := ParseStatus(text); got != want {
			t.Errorf("%q gave %s", text, got)
		}
	}
}

// The gRPC protocol would have anything else in grpc-message percent-encoded.
func TestEveryFailureIsAnErrorWithAPlainMessage(t *testing.T) {
	for cause := fault.None + 1; cause < fault.Count; cause++ {
		text := fault.Fault{Cause: cause}.Error()
		if StatusOf(cause) == OK || strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' || r == '%' }) {
			t.Errorf("%s gives %s, %q", cause, StatusOf(cause), text)
		}
	}
}
