package mesh

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestPortListsAreReadAsPeopleWriteThem(t *testing.T) {
	for list, want := range map[string][]PortRange{
		"":                      nil,
		" , ":                   nil,
		"25":                    {{25, 25}},
		"1-65535":               {{1, 65535}},
		"25,8000-8100":          {{25, 25}, {8000, 8100}},
		" 25 ,\r\n 80 - 81 ,\n": {{25, 25}, {80, 81}},
	} {
		if got, err := ParsePorts(list); err != nil || !slices.Equal(got, want) {
			t.Errorf("ParsePorts(%q) = %v, %v; want %v", list, got, err, want)
		}
	}
}

func TestBadPortIsNamed(t *testing.T) {
	for _, entry := range []string{"0", "65536", "-1", "80-", "smtp", "1-2-3", "+80", "25 26", "81-80"} {
		_, err := ParsePorts("443," + entry)
		if err == nil || !strings.Contains(err.Error(), strconv.Quote(entry)) {
			t.Errorf("entry %q: got error %v, want one that quotes it", entry, err)
		}
	}
}

func TestCIDRListsTakeNetworksAndSingleAddresses(t *testing.T) {
	got, err := ParseCIDRs("10.1.2.3/8, 192.0.2.1,\nFD00::1, ::/0,")
	var want []netip.Prefix
	for _, text := range []string{"10.0.0.0/8", "192.0.2.1/32", "fd00::1/128", "::/0"} {
		want = append(want, netip.MustParsePrefix(text))
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestBadCIDRIsNamed(t *testing.T) {
	for _, entry := range []string{"10.0.0.0/33", "10.0.0", "db.example", "fe80::1%eth0", "::ffff:10.0.0.1", "/8"} {
		_, err := ParseCIDRs("10.0.0.0/8," + entry)
		if err == nil || !strings.Contains(err.Error(), strconv.Quote(entry)) {
			t.Errorf("entry %q: got error %v, want one that quotes it", entry, err)
		}
	}
}

func TestListLengthIsLimited(t *testing.T) {
	full := strings.Repeat("80,", MaxSkipEntries)
	if _, err := ParsePorts(full); err != nil {
		t.Errorf("a full list was refused: %v", err)
	}
	if _, err := ParsePorts(full + "80"); err == nil {
		t.Error("a list over the limit was accepted")
	}
}
