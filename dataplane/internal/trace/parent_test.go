package trace

import (
	"regexp"
	"strconv"
	"testing"
)

const (
	someTrace = "5ca1ab1e0000000000000000deadbeef"
	someSpan  = "00000000c0ffee01"
	someIDs   = "-" + someTrace + "-" + someSpan + "-"
)

// parents maps each to what is passed on, if it is valid.
var parents = map[string]string{
	"00" + someIDs + "01":       "00" + someIDs + "01",
	"00" + someIDs + "00":       "00" + someIDs + "00",
	"00" + someIDs + "ff":       "00" + someIDs + "03",
	"7c" + someIDs + "09":       "00" + someIDs + "01",
	"01" + someIDs + "01-later": "00" + someIDs + "01",
	"01" + someIDs + "01later":  "",
	"00" + someIDs + "01-later": "",
	"ff" + someIDs + "01":       "",
	"0g" + someIDs + "01":       "",
	"00" + someIDs + "0A":       "",
	"00" + someIDs + "1":        "",
	"":                          "",

	"00" + someIDs + "01,00" + someIDs + "01":                 "",
	"00-" + someTrace + "-0000000000000000-01":                "",
	"00-00000000000000000000000000000000-" + someSpan + "-01": "",
	"00-5CA1AB1E0000000000000000DEADBEEF-" + someSpan + "-01": "",
	"00_" + someTrace + "_" + someSpan + "_01":                "",
}

func TestParentIsReadAsTraceContextSays(t *testing.T) {
	for text, want := range parents {
		if p, valid := ParseParent(text); valid != (want != "") || valid && p.String() != want {
			t.Errorf("%q gives %s and %t, want %q", text, p, valid, want)
		}
	}
}

func FuzzParent(f *testing.F) {
	for text := range parents {
		f.Add(text)
	}
	grammar := regexp.MustCompile(`(?s)^([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?$`)
	zeros := regexp.MustCompile(`^0+$`)
	f.Fuzz(func(t *testing.T, text string) {
		m := grammar.FindStringSubmatch(text)
		want := m != nil && m[1] != "ff" && (m[1] != "00" || m[5] == "") && !zeros.MatchString(m[2]) && !zeros.MatchString(m[3])
		p, valid := ParseParent(text)
		if valid != want {
			t.Fatalf("%q is valid: %t", text, valid)
		}
		if valid {
			flags, _ := strconv.ParseUint(m[4], 16, 8)
			if p.String() != "00-"+m[2]+"-"+m[3]+"-0"+strconv.FormatUint(flags&3, 16) {
				t.Errorf("%q gives %s", text, p)
			}
		}
	})
}
