package soak

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// A Round is a fault of the control plane's and one of a pod's together, and the
// recovery. It lasts until the next begins.
type Round struct {
	Began                  time.Time
	ControlFault, PodFault string
	// Target is the address of the meshed pod that PodFault strikes.
	Target string
	// Busy is the share of the node's CPU time that was used.
	Busy float64
}

// Losses is the calls that failed in each copy of the workload.
type Losses struct {
	// Rounds are in order, and the first is from the start of the load.
	Rounds        []Round
	Meshed, Plain []Entry
}

// compared lists the protocols whose calls are meant to succeed.
func compared() []Protocol { return []Protocol{HTTP, GRPC, WebSocket, TCP} }

// RoundOf returns the index of the round in which a call began.
func (l *Losses) RoundOf(e Entry) int {
	for i, r := range slices.Backward(l.Rounds) {
		if !e.Time.Before(r.Began) {
			return i
		}
	}
	return 0
}

// A score is how many calls each copy lost.
type score struct{ meshed, plain int }

type scores map[Protocol]score

func (l *Losses) byRound() []scores {
	all := make([]scores, len(l.Rounds))
	for i := range all {
		all[i] = scores{}
	}
	for _, e := range l.Meshed {
		all[l.RoundOf(e)].add(e.Protocol, score{meshed: 1})
	}
	for _, e := range l.Plain {
		all[l.RoundOf(e)].add(e.Protocol, score{plain: 1})
	}
	return all
}

func (s scores) add(p Protocol, more score) {
	s[p] = score{s[p].meshed + more.meshed, s[p].plain + more.plain}
}

func sum(rounds []scores) scores {
	total := scores{}
	for _, round := range rounds {
		for protocol, lost := range round {
			total.add(protocol, lost)
		}
	}
	return total
}

// Check returns an error for each protocol in which the mesh lost any calls, and no fewer than the other copy.
func (l *Losses) Check() (err error) {
	total := sum(l.byRound())
	for _, protocol := range compared() {
		if lost := total[protocol]; lost.meshed > 0 && lost.meshed >= lost.plain {
			err = errors.Join(err, fmt.Errorf("%d %s calls failed with the mesh, and %d without", lost.meshed, protocol, lost.plain))
		}
	}
	return err
}

// saving is how many fewer calls the mesh lost, and the standard error of that if rounds are independent trials.
func saving(rounds []scores, p Protocol) (saved, standardError float64) {
	var squares float64
	for _, round := range rounds {
		difference := float64(round[p].plain - round[p].meshed)
		saved, squares = saved+difference, squares+difference*difference
	}
	n := float64(len(rounds))
	return saved, math.Sqrt((n*squares - saved*saved) / (n - 1))
}

// String has tables of the losses by round and by fault, and the causes of the mesh's.
func (l *Losses) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	row := func(start string, cell func(Protocol) string) {
		fmt.Fprint(table, start)
		for _, protocol := range compared() {
			fmt.Fprint(table, "\t", cell(protocol))
		}
		fmt.Fprintln(table)
	}
	heading := func(start string) { row(start, func(p Protocol) string { return string(p) }) }
	rounds, byFault := l.byRound(), map[string][]scores{}

	text.WriteString("Calls lost, with the mesh/without:\n")
	heading("Round\tBegan\tControl plane\tPod\tAt\tBusy")
	for i, r := range l.Rounds {
		row(fmt.Sprintf("%d\t%s\t%s\t%s\t%s\t%.0f%%", i, r.Began.UTC().Format(time.TimeOnly), r.ControlFault, r.PodFault, r.Target, 100*r.Busy), rounds[i].cell)
		for _, fault := range []string{"control plane: " + r.ControlFault, "pod: " + r.PodFault} {
			byFault[fault] = append(byFault[fault], rounds[i])
		}
	}
	heading("\nFault\tRounds")
	for _, fault := range slices.Sorted(maps.Keys(byFault)) {
		row(fmt.Sprint(fault, "\t", len(byFault[fault])), sum(byFault[fault]).cell)
	}
	row(fmt.Sprint("All\t", len(rounds)), sum(rounds).cell)
	row("Saved by the mesh, ± standard error\t", func(p Protocol) string {
		saved, standardError := saving(rounds, p)
		return fmt.Sprintf("%.0f ± %.0f", saved, standardError)
	})
	_ = table.Flush() // a Builder never fails
	return text.String() + "\nThe mesh's losses:\n" + l.causes()
}

func (s scores) cell(p Protocol) string { return fmt.Sprintf("%d/%d", s[p].meshed, s[p].plain) }

var addressInError = regexp.MustCompile(`[\d.]+:\d+`)

func (l *Losses) causes() string {
	counts := map[string]int{}
	for _, e := range l.Meshed {
		counts[fmt.Sprintf("%s, %s: %q", l.Rounds[l.RoundOf(e)].PodFault, e.Protocol, addressInError.ReplaceAllString(e.Detail, "*"))]++
	}
	var lines strings.Builder
	for _, cause := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(&lines, "%6d %s\n", counts[cause], cause)
	}
	return lines.String()
}

// List has a line for each lost call, with tabs between its columns: the mesh's in order of time, and then the other copy's.
func (l *Losses) List() string {
	var lines strings.Builder
	list := func(name string, lost []Entry) {
		for _, e := range slices.SortedFunc(slices.Values(lost), func(a, b Entry) int { return a.Time.Compare(b.Time) }) {
			i := l.RoundOf(e)
			r := l.Rounds[i]
			fmt.Fprintf(&lines, "%s\t%d\t%.2f\t%s\t%s\t%s\t%s\t%q\n", name, i, e.Time.Sub(r.Began).Seconds(), r.ControlFault, r.PodFault, e.Protocol, e.ID, e.Detail)
		}
	}
	lines.WriteString("copy\tround\tsecond\tcontrol plane\tpod\tprotocol\tcall\terror\n")
	list("meshed", l.Meshed)
	list("plain", l.Plain)
	return lines.String()
}
