package edges

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/mesh"
)

// Filter chooses edges. Its zero value takes all.
type Filter struct {
	// Since leaves out the edges and denials that were last seen longer ago.
	Since time.Duration
	// Only must name one of an edge's ends, unless it is zero, and none of Exclude may.
	Only              Pattern
	Exclude           []Pattern
	Denied, Plaintext bool
}

func (f *Filter) takes(e *Edge) bool {
	return (f.Only == Pattern{} || e.involves(f.Only)) && !slices.ContainsFunc(f.Exclude, e.involves) &&
		(!f.Denied || len(e.Denials) > 0 || e.Audited > 0) && (!f.Plaintext || !e.Secured)
}

// Graph is who calls whom, and how much of that is known.
type Graph struct {
	// Time is the latest of the sidecars' clocks.
	Time time.Time `json:"time,omitzero"`
	// Namespace is empty for the whole mesh.
	Namespace string     `json:"namespace,omitempty"`
	Edges     []*Edge    `json:"edges"`
	Sidecars  []Coverage `json:"sidecars"`
	// Unmeshed has the workloads with a pod that has no sidecar, and Skipping those with traffic that skips it.
	Unmeshed []Party `json:"unmeshed"`
	Skipping []Party `json:"skipping"`

	Filter Filter `json:"-"`
	// Unfiltered has every edge in the filter's window.
	Unfiltered []*Edge    `json:"-"`
	Inventory  *Inventory `json:"-"`

	read      []Sidecar // those that answered
	forbidden []string
}

// Coverage is how much one sidecar knows.
type Coverage struct {
	Pod      string `json:"pod"`
	Workload Party  `json:"workload"`
	// Unreadable says why nothing is known, and the fields below are then zero.
	Unreadable string    `json:"unreadable,omitempty"`
	Since      time.Time `json:"since,omitzero"`
	Restarts   int32     `json:"restarts,omitempty"`
	// LostCallers says that it has served callers which it does not list, and LostPlaintext that an
	// edge which it does not list is plaintext, or may be. Lost says that any is not listed.
	Lost          bool `json:"lost,omitempty"`
	LostCallers   bool `json:"lostCallers,omitempty"`
	LostPlaintext bool `json:"lostPlaintext,omitempty"`

	// Watched is how long it has kept edges, by its own clock.
	Watched time.Duration `json:"-"`
}

// NewGraph fails if the filter names something that there is no evidence of, which would otherwise look like good news.
func NewGraph(evidence *Evidence, filter Filter) (*Graph, error) {
	g := &Graph{
		Namespace: evidence.Namespace, Edges: []*Edge{}, Unmeshed: []Party{}, Skipping: []Party{},
		Filter: filter, Inventory: evidence.Inventory, forbidden: evidence.Forbidden,
	}
	for _, s := range evidence.Sidecars {
		g.Sidecars = append(g.Sidecars, s.coverage(filter.Since))
		if s.Err == nil {
			g.read, g.Time = append(g.read, s), later(g.Time, s.Edges.Now)
		}
	}
	slices.SortFunc(g.Sidecars, func(a, b Coverage) int { return cmp.Compare(a.Pod, b.Pod) })
	g.Unfiltered = merge(g.read, evidence.Inventory, filter.Since)
	for _, e := range g.Unfiltered {
		if filter.takes(e) {
			g.Edges = append(g.Edges, e)
		}
	}
	g.findUnseen()
	if only := filter.Only; len(g.Edges) == 0 && only != (Pattern{}) &&
		!slices.ContainsFunc(g.Sidecars, func(w Coverage) bool { return only.Matches(w.Workload) }) &&
		!only.NamesAny(g.ends()) {
		return nil, fmt.Errorf("no meshed workload and no end of an edge is %q: want NAME, KIND/NAME or NAMESPACE/KIND/NAME, as weir edges shows it", only)
	}
	return g, nil
}

// ends returns both ends of the edges of any age.
func (g *Graph) ends() (all []End) {
	for _, e := range merge(g.read, g.Inventory, 0) {
		all = append(all, e.Caller(), End{Party: e.To})
	}
	return all
}

// KnownEnds returns the ends of the edges of any age, and one for each pod, which may have been quiet.
func (g *Graph) KnownEnds() []End {
	all := g.ends()
	for workload, pods := range g.Inventory.byWorkload {
		for _, pod := range pods {
			end := End{Party: workload}
			if inboundpolicy.IsMeshed(pod) { // or it never shows its account
				end.Account = pod.Spec.ServiceAccountName
			}
			all = append(all, end)
		}
	}
	return all
}

// CalledServices returns the Services' ports that each meshed workload has called in the filter's window, by its own sidecars' records.
func (g *Graph) CalledServices() map[Party][]Target {
	called := map[Party][]Target{}
	for _, s := range g.read {
		for _, out := range s.Edges.Outbound {
			if later(out.Secured.LastSeen, out.Plaintext.LastSeen).After(s.windowStart(g.Filter.Since)) {
				called[s.self()] = append(called[s.self()], serviceOf(&out))
			}
		}
	}
	return called
}

// UnmatchedExclusions has a sentence for each that names nothing. That hides no edge, and the party may only have been quiet.
func (g *Graph) UnmatchedExclusions() (lines []string) {
	if len(g.Filter.Exclude) == 0 {
		return nil
	}
	known := g.KnownEnds()
	for _, name := range g.Filter.Exclude {
		if !name.NamesAny(known) {
			lines = append(lines, fmt.Sprintf("--exclude %q names no workload and no end of an edge, so it leaves out nothing.", name))
		}
	}
	return lines
}

func (s *Sidecar) coverage(since time.Duration) Coverage {
	w := Coverage{Pod: cluster.Name(s.Pod), Workload: WorkloadOf(s.Pod)}
	if s.Err != nil {
		w.Unreadable = s.Err.Error()
		return w
	}
	w.Since, w.Watched = s.Edges.Since, s.Edges.Now.Sub(s.Edges.Since)
	for _, c := range s.Pod.Status.InitContainerStatuses {
		if c.Name == mesh.ProxyContainer {
			w.Restarts = c.RestartCount
		}
	}
	start := s.windowStart(since)
	lost := func(u debugapi.Usage) bool { return u.LastSeen.After(start) || since == 0 && u != debugapi.Usage{} }
	in, out := s.Edges.UnlistedInbound, s.Edges.UnlistedOutbound
	w.LostCallers = lost(in.Secured) || lost(in.Plaintext)
	w.LostPlaintext = lost(in.Plaintext) || lost(out.Plaintext) || in.LastDenial.After(start)
	w.Lost = w.LostCallers || w.LostPlaintext || lost(out.Secured)
	return w
}

func (g *Graph) findUnseen() {
	for party, pods := range g.Inventory.byWorkload {
		if g.Namespace != "" && party.Namespace != g.Namespace {
			continue
		}
		if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return cluster.Sidecar(pod) == nil }) {
			g.Unmeshed = append(g.Unmeshed, party)
		}
		if slices.ContainsFunc(pods, skipsSidecar) {
			g.Skipping = append(g.Skipping, party)
		}
	}
	slices.SortFunc(g.Unmeshed, Party.Compare)
	slices.SortFunc(g.Skipping, Party.Compare)
}

func skipsSidecar(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool {
		return c.Name == mesh.InitContainer && slices.ContainsFunc(c.Args, func(arg string) bool {
			return arg == mesh.SkipInboundFlag || arg == mesh.SkipPortsFlag || arg == mesh.SkipCIDRsFlag
		})
	})
}

// pods returns the names of those whose sidecar has a property.
func (g *Graph) pods(has func(Coverage) bool) (names []string) {
	for _, w := range g.Sidecars {
		if has(w) {
			names = append(names, strings.TrimPrefix(w.Pod, g.Namespace+"/"))
		}
	}
	return names
}

// Unreadable returns the pods whose edges are missing.
func (g *Graph) Unreadable() []string {
	return g.pods(func(w Coverage) bool { return w.Unreadable != "" })
}

// Caveats says, a sentence each, what the graph rests on and what it cannot show.
func (g *Graph) Caveats() (lines []string) {
	var spans []time.Duration
	for _, w := range g.Sidecars {
		if w.Unreadable == "" {
			spans = append(spans, w.Watched)
		} else {
			lines = append(lines, w.Pod+" is left out: "+w.Unreadable)
		}
	}
	if len(spans) > 0 {
		span := slices.Compact([]string{duration.HumanDuration(slices.Min(spans)), duration.HumanDuration(slices.Max(spans))})
		lines = append(lines, fmt.Sprintf("Read %s, watching for %s. What came before, or went through pods that are gone, is not known.",
			count(len(spans), "sidecar"), strings.Join(span, " to ")))
	}
	mention := func(format string, names []string) {
		if len(names) > 0 {
			lines = append(lines, fmt.Sprintf(format, term.Some(names)))
		}
	}
	mention("These sidecars have restarted, and forgotten what came before: %s.", g.pods(func(w Coverage) bool { return w.Restarts > 0 }))
	mention("These sidecars had more edges than they can list, so some are missing: %s.", g.pods(func(w Coverage) bool { return w.Lost }))
	mention("Not seen: calls in which neither pod has a sidecar. These have none: %s.", Labels(g.Unmeshed, g.Namespace))
	mention("Not seen: the skipped ports and networks of %s.", Labels(g.Skipping, g.Namespace))
	lines = append(lines, "Not seen: UDP, and most calls to hosts outside the cluster.")
	if slices.ContainsFunc(g.Edges, func(e *Edge) bool {
		return e.From.Kind == KindAddress || e.To.Kind == KindAddress || e.To.Kind == KindService
	}) {
		mention("More parties might have names if you could list %s in the whole cluster.", g.forbidden)
	}
	return lines
}

// PlaintextFindings has a sentence for each reason why the edges cannot be said to be all encrypted.
func (g *Graph) PlaintextFindings() (lines []string) {
	for _, e := range g.Edges {
		if !e.Secured {
			lines = append(lines, fmt.Sprintf("%s calls %s on port %d in plaintext", e.From.Label(g.Namespace), e.To.Label(g.Namespace), e.Port))
		}
	}
	if pods := g.Unreadable(); len(pods) > 0 {
		lines = append(lines, "there may be plaintext at sidecars that could not be read: "+term.Some(pods))
	}
	if pods := g.pods(func(w Coverage) bool { return w.LostPlaintext }); len(pods) > 0 {
		lines = append(lines, "there may be plaintext among the edges that these sidecars could not list: "+term.Some(pods))
	}
	return lines
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
