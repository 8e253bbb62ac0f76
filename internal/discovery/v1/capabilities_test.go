package discoveryv1

import (
	"slices"
	"testing"
)

func TestCapabilitiesAreThoseStatedOrThoseOfTheFirstRelease(t *testing.T) {
	for want, values := range map[string][]string{
		"CAPABILITY_STRICT,CAPABILITY_MAX_REQUESTS": nil,
		"":                        {""},
		"CAPABILITY_MAX_REQUESTS": {"CAPABILITY_FUTURE, CAPABILITY_MAX_REQUESTS"},
		"CAPABILITY_MAX_REQUESTS,CAPABILITY_STRICT": {"CAPABILITY_MAX_REQUESTS", "CAPABILITY_STRICT,CAPABILITY_MAX_REQUESTS"},
	} {
		if got := ParseCapabilities(values).String(); got != want {
			t.Errorf("%q gives %q, want %q", values, got, want)
		}
	}
}

func FuzzParseCapabilities(f *testing.F) {
	f.Add("CAPABILITY_STRICT, CAPABILITY_FUTURE,,CAPABILITY_STRICT")
	f.Fuzz(func(t *testing.T, value string) {
		got := ParseCapabilities([]string{value})
		if again := ParseCapabilities([]string{got.String()}); len(got) >= len(Capability_name) || !slices.Equal(again, got) {
			t.Errorf("%q gives %v, and that gives %v", value, got, again)
		}
	})
}
