package mesh

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// MaxSkipEntries is the most entries in one list of ports or CIDRs. Each
// becomes a kernel rule, and all rules must fit in one netlink transaction.
const MaxSkipEntries = 128

// PortRange is the TCP ports from First to Last, both included.
type PortRange struct {
	First, Last uint16
}

// Contains reports whether port is in the range.
func (r PortRange) Contains(port uint16) bool { return r.First <= port && port <= r.Last }

// ParsePorts reads a comma-separated list of ports and port ranges, such as
// "25,8000-8100". White space around an entry and empty entries are ignored.
func ParsePorts(list string) ([]PortRange, error) {
	return parseList(list, parsePortRange)
}

// ParseCIDRs reads a comma-separated list of networks and single addresses,
// such as "10.0.0.0/8,fd00::1". White space around an entry and empty entries
// are ignored. Host bits are cleared.
func ParseCIDRs(list string) ([]netip.Prefix, error) {
	return parseList(list, parseCIDR)
}

func parseList[T any](list string, parse func(string) (T, error)) ([]T, error) {
	var values []T
	for entry := range strings.SplitSeq(list, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		if len(values) == MaxSkipEntries {
			return nil, fmt.Errorf("the list has more than %d entries", MaxSkipEntries)
		}
		value, err := parse(entry)
		if err != nil {
			return nil, err
		}
		values = append(values, value)
	}
	return values, nil
}

func parsePortRange(entry string) (PortRange, error) {
	from, to, isRange := strings.Cut(entry, "-")
	if !isRange {
		to = from
	}
	first, firstOK := parsePort(from)
	last, lastOK := parsePort(to)
	switch {
	case !firstOK || !lastOK:
		return PortRange{}, fmt.Errorf("%q is not a port from 1 to 65535 or a range such as 8000-8100", entry)
	case first > last:
		return PortRange{}, fmt.Errorf("range %q runs backwards: write %d-%d", entry, last, first)
	}
	return PortRange{First: first, Last: last}, nil
}

func parsePort(text string) (port uint16, ok bool) {
	n, err := strconv.ParseUint(strings.TrimSpace(text), 10, 16)
	return uint16(n), err == nil && n > 0
}

func parseCIDR(entry string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(entry)
	if addr, addrErr := netip.ParseAddr(entry); addrErr == nil && addr.Zone() == "" {
		prefix, err = addr.Prefix(addr.BitLen())
	}
	switch {
	case err != nil:
		return netip.Prefix{}, fmt.Errorf("%q is not an IP address or a network such as 10.0.0.0/8 or fd00::/8", entry)
	case prefix.Addr().Is4In6():
		// Such connections leave as IPv4, so an IPv6 rule would never match.
		return netip.Prefix{}, fmt.Errorf("%q is an IPv4-mapped address: write it as plain IPv4", entry)
	}
	return prefix.Masked(), nil
}
