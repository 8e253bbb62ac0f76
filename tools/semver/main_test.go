package main

import (
	"strings"
	"testing"
)

func TestDescriptionsOfCommitsNameReleases(t *testing.T) {
	longest := "1.2.3-" + strings.Repeat("a", 57)
	for version, want := range map[string]string{
		"v1.2.3":                  "1.2.3",
		"1.2.3":                   "1.2.3",
		"v1.2.3-rc.1":             "1.2.3-rc.1",
		"v1.2.3-4-g0123456-dirty": "1.2.3-4-g0123456-dirty",
		"0123456":                 "0.0.0-g0123456",
		"abcdef0-dirty":           "0.0.0-gabcdef0-dirty",
		longest:                   longest,
	} {
		if got, err := releaseName(version); got != want || err != nil {
			t.Errorf("%s: got %q, %v; want %s", version, got, err, want)
		}
	}
}

func TestUnusableVersionIsRefusedWithItsCause(t *testing.T) {
	for version, want := range map[string]string{
		"":                                 "Git checkout",
		"v1.2.3+build":                     "tag",
		"v1.2":                             "SemVer",
		"v1.02.3":                          "SemVer",
		"release/1":                        "SemVer",
		"v1.2.3-rc-":                       "label",
		"1.2.3-" + strings.Repeat("a", 58): "label",
	} {
		if got, err := releaseName(version); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %q, %v; want an error about %s", version, got, err, want)
		}
	}
}
