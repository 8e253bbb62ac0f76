package secure

import (
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/fault"
)

// Sidecars of the release before send and expect these very bytes.
func TestVerdictsOnTheWire(t *testing.T) {
	for cause, code := range map[fault.Cause]byte{fault.PeerBusy: 1, fault.ConnectRefused: 2, fault.Denied: 3, fault.NoPolicy: 4} {
		v := VerdictFor(cause)
		back, ok := VerdictOfCode(0x57454900 + uint32(code))
		if string((v|Closing).Bytes()) != string([]byte{0xF7, 0x80 + code}) || v.Code() != back.Code() || !ok || (v|Closing).Cause() != cause {
			t.Errorf("%s is %x or %x, and comes back as %s", cause, v.Bytes(), v.Code(), back.Cause())
		}
	}
}

func TestNoFailureOrUnknownVerdictReadsAsAccepted(t *testing.T) {
	for cause := range fault.Count {
		if VerdictFor(cause).Cause() == fault.None {
			t.Errorf("%s does", cause)
		}
	}
	if got := Verdict(0x7f).Cause(); got != fault.PeerBusy {
		t.Errorf("an unknown verdict means %s", got)
	}
}

func TestApplicationsResetIsNoVerdict(t *testing.T) {
	for _, code := range []uint32{0, 1, 7, 8, 0x57454900, 0x57454A01} {
		if _, ok := VerdictOfCode(code); ok {
			t.Errorf("%#x is one", code)
		}
	}
}
