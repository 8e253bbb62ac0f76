// Package outlier finds the servers that are slower than their peers. It does no I/O.
//
// The default balancer leaves a slow server after two replies, and tries it again only every
// quarter of a minute or so. A mean or a quantile would take minutes to show that, so the evidence is the run
// of slow replies that a server has ended on. Where some requests are slow on every server such
// runs come by chance, and one counts only if it is too long for that.
package outlier

import (
	"cmp"
	"math"
	"slices"

	"github.com/weirmesh/weir/internal/debugapi"
)

const (
	// To be slow is to take this many times as long as the peers. No bucket is wider, so
	// the peers' usual replies are never counted with the slow ones.
	factor = 3
	// It is also to take this many seconds more, which a busy node's scheduling seldom explains.
	margin = 0.010
	// A run counts if fewer than this many like it would be expected among all the replies. The
	// second is for when no peer has ever been as slow, and lets two replies in eighty count.
	chance, chanceIfAlone = 0.001, 0.05
	// recentHorizon is how many replies a share that was found among the recent ones is taken to hold for.
	recentHorizon = 1000
	// levelReplies is the fewest whose median one odd reply cannot move.
	levelReplies = 3
)

// Slow reports whether a latency, in seconds, is far enough above the usual one to be pointed at.
func Slow(latency, usual float64) bool { return latency >= max(factor*usual, usual+margin) }

// Merge adds what another observer has measured of the same server.
func Merge(to, from *debugapi.Measured) {
	to.Count += from.Count
	to.Seconds += from.Seconds
	to.Buckets = append(to.Buckets, from.Buckets...)
	to.Recent = append(to.Recent, from.Recent...)
	slices.SortStableFunc(to.Recent, func(x, y debugapi.Reply) int { return cmp.Compare(y.Age, x.Age) })
}

// Finding is how a server has answered of late. Its times are in seconds.
type Finding struct {
	// Latency is the median of its last three replies, or of the whole run if it is slow.
	Latency float64 `json:"latency"`
	// Age is the time since the last of them.
	Age float64 `json:"age"`
	// SlowReplies is the length of the run, or zero if it does not stand out.
	SlowReplies int `json:"slowReplies"`
	// Peers is the median of the others' latencies, or zero if there are none.
	Peers float64 `json:"peers"`
}

// Compare has a finding for each server that has been measured.
func Compare[K comparable](servers map[K]*debugapi.Measured) map[K]Finding {
	findings := make(map[K]Finding, len(servers))
	var all group
	for _, m := range servers {
		if m != nil && len(m.Recent) > 0 {
			all.members, all.levels = append(all.members, m), append(all.levels, level(m))
		}
	}
	slices.Sort(all.levels)
	for key, m := range servers {
		if m != nil && len(m.Recent) > 0 {
			findings[key] = all.judge(m)
		}
	}
	return findings
}

type group struct {
	members []*debugapi.Measured
	levels  []float64 // in order
}

func (g *group) judge(m *debugapi.Measured) Finding {
	last := m.Recent[len(m.Recent)-1]
	f := Finding{Latency: level(m), Age: max(last.Age-last.Latency, 0)}
	if len(g.levels) == 1 {
		return f
	}
	middle := (len(g.levels) - 2) / 2 // of the others
	if f.Latency <= g.levels[middle] {
		middle++
	}
	f.Peers = g.levels[middle]
	start := len(m.Recent)
	for start > 0 && Slow(m.Recent[start-1].Latency, f.Peers) {
		start--
	}
	if run := m.Recent[start:]; len(run) > 1 && g.isUnlikely(m, run) {
		f.Latency, f.SlowReplies = median(run), len(run)
	}
	return f
}

// isUnlikely reports that a server which was like its peers would seldom have such a run. They may have been slow
// now and then for a long time, or often but only of late, as when a slow route has begun to be called.
func (g *group) isUnlikely(of *debugapi.Measured, run []debugapi.Reply) bool {
	quickest, length := slices.MinFunc(run, byLatency).Latency, float64(len(run))
	replies, slow := length, length
	var recent, recentSlow float64
	for _, peer := range g.members {
		if peer == of {
			continue
		}
		replies += float64(peer.Count)
		for _, b := range peer.Buckets {
			if b.UpTo == 0 || b.UpTo >= quickest {
				slow += float64(b.Count)
			}
		}
		recent += float64(len(peer.Recent))
		for _, r := range peer.Recent {
			if r.Latency >= quickest/2 {
				recentSlow++
			}
		}
	}
	expected := max(replies*math.Pow(slow/replies, length), min(replies, recentHorizon)*math.Pow(recentSlow/recent, length))
	return expected < chance || slow == length && expected < chanceIfAlone
}

func level(m *debugapi.Measured) float64 {
	return median(m.Recent[max(len(m.Recent)-levelReplies, 0):])
}

// median is the lower of two.
func median(replies []debugapi.Reply) float64 {
	return slices.SortedFunc(slices.Values(replies), byLatency)[(len(replies)-1)/2].Latency
}

func byLatency(x, y debugapi.Reply) int { return cmp.Compare(x.Latency, y.Latency) }
