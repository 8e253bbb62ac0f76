package redirect

import "testing"

func FuzzSocketIsReadWholeOrRefused(f *testing.F) {
	f.Add("   0: 0100007F:0CEA 020200C0:0050 01 00000000:00000000 00:00000000 00000000  1000        0 54321 1")
	f.Add("1: 00000000000000000000000001000000:1F90 0000000000000000FFFF00000100007F:0050 0A 0:0 0:0 0 0 0 0")
	f.Add("sl local_address rem_address st tx_queue rx_queue tr tm->when retrnsmt uid")
	f.Fuzz(func(t *testing.T, line string) {
		if s, err := parseSocket(line); err == nil && (!s.local.IsValid() || !s.remote.IsValid() || s.remote.Addr().Is4In6()) {
			t.Errorf("%q became %+v", line, s)
		}
	})
}
