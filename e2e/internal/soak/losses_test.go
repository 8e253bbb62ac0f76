package soak

import (
	"slices"
	"strings"
	"testing"
	"time"
)

func lost(count int, protocol Protocol, second int64) []Entry {
	return slices.Repeat([]Entry{{Time: time.Unix(second, 0), Protocol: protocol, ID: "call", Detail: "read 10.0.0.1:80: reset"}}, count)
}

func TestMeshMustLoseFewerCallsInEachProtocol(t *testing.T) {
	for _, protocol := range []Protocol{HTTP, GRPC, WebSocket, TCP} {
		for s, passes := range map[score]bool{{0, 0}: true, {0, 1}: true, {4, 5}: true, {5, 5}: false, {1, 0}: false} {
			l := Losses{Rounds: []Round{{}}, Meshed: lost(s.meshed, protocol, 0), Plain: lost(s.plain, protocol, 0)}
			// No gain elsewhere makes up for a loss.
			for _, other := range Protocols() {
				if other != protocol {
					l.Plain = append(l.Plain, lost(100, other, 0)...)
				}
			}
			if err := l.Check(); (err == nil) != passes {
				t.Errorf("%s, %+v: got %v", protocol, s, err)
			}
		}
	}
}

func TestLossesAreTracedToTheirRoundAndFault(t *testing.T) {
	l := Losses{
		Rounds: []Round{
			{time.Unix(0, 0), "cut", "frozen", "10.0.0.1", 0.9},
			{time.Unix(10, 0), "cut", "killed", "10.0.0.2", 1},
		},
		Meshed: slices.Concat(lost(2, TCP, 9), lost(1, GRPC, 10)),
		Plain:  slices.Concat(lost(3, TCP, 0), lost(5, TCP, 12)),
	}
	report := l.String() + l.List()
	for _, line := range []string{
		"0 00:00:00 cut frozen 10.0.0.1 90% 0/0 0/0 0/0 2/3",
		"1 00:00:10 cut killed 10.0.0.2 100% 0/0 1/0 0/0 0/5",
		"control plane: cut 2 0/0 1/0 0/0 2/8",
		"pod: killed 1 0/0 1/0 0/0 0/5",
		"All 2 0/0 1/0 0/0 2/8",
		"0 ± 0 -1 ± 1 0 ± 0 6 ± 4",
		`2 frozen, TCP: "read *: reset"`,
		"plain 1 2.00 cut killed TCP call",
	} {
		if !strings.Contains(strings.Join(strings.Fields(report), " "), line) {
			t.Errorf("no %q in\n%s", line, report)
		}
	}
}
