package mesh

import "testing"

func TestSidecarTakesEveryPortButItsAdminPortAndTheSkippedOnes(t *testing.T) {
	skipping := InboundPortsOf([]string{"init", "--skip-outbound-ports", "80", SkipInboundFlag, "25,8000-8100"})
	plain := InboundPortsOf([]string{"init"})
	for port, want := range map[uint16]bool{24: true, 25: false, 80: true, 7999: true, 8000: false, 8100: false, 8101: true, AdminPort: false} {
		if got := skipping.Takes(port); got != want {
			t.Errorf("with ports skipped, Takes(%d) = %v", port, got)
		}
		if got := plain.Takes(port); got != (port != AdminPort) {
			t.Errorf("with none skipped, Takes(%d) = %v", port, got)
		}
	}
}
