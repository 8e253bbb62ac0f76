package lockdown

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/edges/edgestest"
	"github.com/weirmesh/weir/cmd/weir/internal/rules"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/golden"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/sorted"
)

var outside = []netip.Prefix{netip.MustParsePrefix("203.0.113.0/24"), netip.MustParsePrefix("2001:db8::/32")}

func plan(t *testing.T, w *world, filter edges.Filter, options Options) *Plan {
	t.Helper()
	p, err := NewPlan(w.Graph(t, "shop", filter), &w.objects, options)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

// written returns the policies of the namespace shop as text, and as read back from that.
func written(t *testing.T, w *world, options Options) (text string, policies []v1alpha1.InboundPolicy) {
	t.Helper()
	text, err := plan(t, w, edges.Filter{}, options).YAML()
	if err != nil || text == "" {
		t.Fatalf("got %q, %v", text, err)
	}
	for document := range strings.SplitSeq(text, "\n---\n") {
		var p v1alpha1.InboundPolicy
		if err := yaml.UnmarshalStrict([]byte(document), &p); err != nil {
			t.Fatalf("%v in:\n%s", err, document)
		}
		policies = append(policies, p)
	}
	return text, policies
}

func (w *world) apply(policies []v1alpha1.InboundPolicy) {
	for _, p := range policies {
		w.objects.Policies = append(slices.DeleteFunc(w.objects.Policies, func(old v1alpha1.InboundPolicy) bool { return old.Name == p.Name }), p)
	}
}

// access is the paths that a caller may ask a port for: "*" for anything, and none if it is refused.
func (w *world) access(caller, callee *pod, port uint16) (paths []string) {
	rule := rules.NewPolicies(w.objects.Policies).InForce(rules.NewPod(&callee.Pod), false).At(port)
	meshed, address := inboundpolicy.IsMeshed(&caller.Pod), edges.AddressesOf(&caller.Pod)[0]
	names := func(c inboundpolicy.Callers) bool {
		return slices.ContainsFunc(c.Networks, func(n string) bool { return netip.MustParsePrefix(n).Contains(address) }) ||
			meshed && (slices.Contains(c.Namespaces, caller.Namespace) || slices.Contains(c.Accounts, inboundpolicy.Account{Namespace: caller.Namespace, Name: caller.Spec.ServiceAccountName}))
	}
	switch list := rule.Allow(); {
	case rule.Strict && !meshed:
	case list == nil || names(list.Callers):
		return []string{"*"}
	default:
		for _, r := range list.Rules {
			if names(r.Callers) {
				paths = append(paths, string(r.HTTP[0].Path))
			}
		}
	}
	return sorted.Set(paths)
}

func TestPoliciesMatchTheGoldenFiles(t *testing.T) {
	text, _ := written(t, shop(t), Options{MinWatch: time.Hour, Outside: outside})
	golden.Check(t, "testdata/policies.golden", text)
	text, err := plan(t, shop(t), edges.Filter{Only: edgestest.Pattern(t, "cart"), Exclude: []edges.Pattern{edgestest.Pattern(t, "legacy")}, Since: time.Hour}, Options{Audit: true}).YAML()
	if err != nil {
		t.Fatal(err)
	}
	golden.Check(t, "testdata/audit.golden", text)
}

func TestPoliciesDoNotDependOnOrderOrCounts(t *testing.T) {
	want, _ := written(t, shop(t), Options{Outside: outside})
	w := shop(t)
	slices.Reverse(w.Pods)
	for _, p := range w.Pods {
		slices.Reverse(p.Seen.Inbound)
		p.Seen.Now = edgestest.Now.Add(time.Hour)
		for i := range p.Seen.Inbound {
			p.Seen.Inbound[i].Requests *= 2
		}
	}
	if got, _ := written(t, w, Options{Outside: outside}); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func randomSpec(r *rand.Rand) string {
	pick := func(from ...string) string { return from[r.IntN(len(from))] }
	who := func() string {
		return pick("serviceAccounts: [{name: web}]", "serviceAccounts: [{name: cart}, {namespace: ops, name: monitor}]", "namespaces: [ops]",
			"namespaces: [shop]", "cidrs: [10.0.0.4/31]", "cidrs: [10.0.0.0/30]", "cidrs: [0.0.0.0/0]")
	}
	rule := func() string { return fmt.Sprintf("{%s, http: [{path: %s}]}", who(), pick("/a", "/b")) }
	return pick("podSelector: {}", "podSelector: {matchLabels: {app: cart}}", "podSelector: {matchLabels: {app: web}}") +
		pick("", "", ", ports: [80]", ", ports: [80, 81]") + pick("", "", ", mtls: Strict", ", mtls: Permissive") +
		pick("", ", allow: {}", ", allow: {"+who()+"}", ", allow: {mode: Audit, "+who()+"}",
			", allow: {rules: ["+rule()+", "+rule()+"]}", ", allow: {"+who()+", rules: ["+rule()+"]}")
}

// Whatever policies exist, and whatever was seen under earlier ones: a caller that was served keeps what it
// has, nobody gains anything, and anybody else who is still let in has been warned of. A second run changes no policy.
func TestPoliciesKeepWhatWasSeenAndWidenNothing(t *testing.T) {
	type call struct {
		from, to *pod
		port     uint16
	}
	for seed := range uint64(200) {
		r, w := rand.New(rand.NewPCG(seed, 0)), &world{}
		callees := []*pod{w.meshed("shop/web", "10.0.0.2"), w.meshed("shop/cart", "10.0.0.3")}
		callers := []*pod{callees[0], callees[1], w.meshed("ops/monitor", "10.0.0.4"), w.unmeshed("shop/legacy", "10.0.0.5"), w.unmeshed("ops/probe", "10.0.0.6")}
		for i := range r.IntN(4) {
			w.policy(t, fmt.Sprint("old-", i), randomSpec(r))
		}
		before, served := map[call][]string{}, map[call]bool{}
		for _, to := range callees {
			for _, from := range callers {
				for port := uint16(80); port <= 82; port++ {
					c := call{from, to, port}
					before[c] = w.access(from, to, port)
					switch r.IntN(6) {
					case 0, 1:
						served[c] = true
						to.Serves(port, from, 1) // perhaps under earlier policies
					case 2:
						to.Refuses(port, from, "earlier")
					}
				}
			}
		}
		options := Options{Audit: seed%4 == 0}
		text, policies := written(t, w, options)
		warnings := strings.Join(plan(t, w, edges.Filter{}, options).Warnings(), "\n")
		w.apply(policies)
		for c, was := range before {
			is := w.access(c.from, c.to, c.port)
			gained := !slices.Contains(was, "*") && len(missing(is, was)) > 0
			lost := (served[c] || options.Audit) && !slices.Equal(is, was)
			unwarned := !served[c] && !options.Audit && is != nil && !strings.Contains(warnings, "also allows")
			if gained || lost || unwarned || strings.Contains(text, "gets no policy") {
				t.Fatalf("seed %d: %s to %s:%d, served %v, had %v and has %v under:\n%s", seed, c.from.Name, c.to.Name, c.port, served[c], was, is, text)
			}
		}
		_, again := written(t, w, options)
		if first, second := asYAML(t, policies), asYAML(t, again); first != second {
			t.Fatalf("seed %d: a second run makes\n%s\nof\n%s", seed, second, first)
		}
	}
}

// Over several runs, among which workloads come and go, sidecars restart and people write policies: no policy
// of a run, as it is applied, lets anybody do to any pod of the namespace what was refused before the run.
func TestNoRunOpensAnyPod(t *testing.T) {
	for seed := range uint64(100) {
		r, w := rand.New(rand.NewPCG(seed, 1)), &world{}
		callees := []*pod{w.meshed("shop/web", "10.0.0.2"), w.meshed("shop/cart", "10.0.0.3")}
		callers := []*pod{callees[0], callees[1], w.meshed("ops/monitor", "10.0.0.4"), w.unmeshed("shop/legacy", "10.0.0.5")}
		w.Service("shop/cart", map[string]string{"app": "cart"})
		ports := []uint16{80, 81, 8080}
		matrix := func() (all [][]string) {
			for _, to := range callees {
				for _, from := range callers {
					for _, port := range ports {
						all = append(all, w.access(from, to, port))
					}
				}
			}
			return all
		}
		for run := range 4 {
			switch r.IntN(4) {
			case 0:
				w.policy(t, fmt.Sprint("old-", run), randomSpec(r))
			case 1, 2:
				callees = append(callees, w.track("cart", fmt.Sprint("v", run), fmt.Sprint("10.0.1.", run)))
			}
			for _, to := range callees {
				to.Seen.Inbound, to.Seen.Since = nil, edgestest.Ago(time.Duration(r.IntN(4))*time.Hour)
				for range r.IntN(3) {
					to.Serves(ports[r.IntN(len(ports))], callers[r.IntN(len(callers))], 1)
				}
			}
			chosen := edges.Pattern(edges.WorkloadOf(&callees[r.IntN(len(callees))].Pod))
			chosen.Kind = ""
			filter := []edges.Filter{{}, {}, {Only: chosen}, {Exclude: []edges.Pattern{chosen}}}[r.IntN(4)]
			before := matrix()
			for _, d := range plan(t, w, filter, Options{Audit: r.IntN(4) == 0, MinWatch: time.Hour}).documents {
				d.CreationTimestamp = metav1.NewTime(edgestest.Now)
				w.apply([]v1alpha1.InboundPolicy{d.InboundPolicy})
				for i, is := range matrix() {
					if was := before[i]; !slices.Contains(was, "*") && len(missing(is, was)) > 0 {
						t.Fatalf("seed %d, run %d: with %s, a caller of %s goes from %v to %v", seed, run, d.Name, callees[i/len(callers)/len(ports)].Name, was, is)
					}
				}
			}
		}
	}
}

func TestRemovalByLabelRefusesNobody(t *testing.T) {
	w := &world{}
	web, cart := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2")
	cart.Serves(8080, web, 1)
	w.lockDown(t, edges.Filter{}, Options{})
	for _, label := range []string{"weirmesh.io/closes-ports", "weirmesh.io/written-by"} {
		for _, p := range slices.Clone(w.objects.Policies) {
			w.objects.Policies = slices.DeleteFunc(w.objects.Policies, func(other v1alpha1.InboundPolicy) bool { return other.Name == p.Name && p.Labels[label] != "" })
			if w.access(web, cart, 8080) == nil {
				t.Fatalf("web is refused once %s is deleted", p.Name)
			}
		}
	}
	w.expectCallers(t, cart, "web-1 cart-2")
}

func asYAML[T any](t *testing.T, value T) string {
	t.Helper()
	text, err := yaml.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestWorkloadGetsNoPolicyOnIncompleteEvidence(t *testing.T) {
	for want, change := range map[string]func(w *world, cart, other *pod){
		"shop/cart-3 could not be read": func(_ *world, _, other *pod) { other.Err = errors.New("no answer") },
		"more callers than it can list": func(_ *world, _, other *pod) { other.Seen.UnlistedInbound.Secured = edgestest.Used(1) },
		"watched for only 59m": func(_ *world, cart, other *pod) {
			cart.Seen.Since, other.Seen.Since = edgestest.Ago(time.Minute), edgestest.Ago(59*time.Minute)
		},
		"different rules for port 80": func(w *world, _, other *pod) {
			other.Labels["guarded"] = "yes"
			w.policy(t, "one-pod", "podSelector: {matchLabels: {guarded: 'yes'}}, allow: {}")
		},
		"admit only some addresses of deploy/web": func(w *world, _, _ *pod) {
			w.meshed("shop/web", "10.0.1.1")
			w.policy(t, "zone", "podSelector: {}, allow: {cidrs: [10.0.0.0/24]}")
		},
		"tells its pods from those of deploy/twin": func(w *world, _, _ *pod) {
			w.meshed("shop/twin", "10.0.0.9").Labels["app"] = "cart"
			w.objects.Owners = w.objects.Owners[:3]
		},
		"more than 256 callers": func(_ *world, cart, _ *pod) {
			for i := range 257 {
				cart.ServesAddress(80, fmt.Sprintf("2001:db8::%x", i), 1)
			}
		},
	} {
		w := &world{}
		web, cart, other := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2"), w.meshed("shop/cart", "10.0.0.3")
		cart.Serves(80, web, 1)
		change(w, cart, other)
		p := plan(t, w, edges.Filter{}, Options{MinWatch: time.Hour, Outside: outside})
		if len(p.Omitted) == 0 || !strings.Contains(p.Omitted[0], want) || len(p.documents) != 1 || p.documents[0].Name != "web-deploy-closed" {
			t.Errorf("got %q and %d policies, want %q and only that of web", p.Omitted, len(p.documents), want)
		}
	}
}

func TestCallerIsLeftOutUnlessItWasServed(t *testing.T) {
	for want, change := range map[string]func(w *world, web, cart *pod){
		"only ever refused": func(_ *world, web, cart *pod) { cart.Serves(80, web, 4).Denied = 4 },
		"that pod is gone": func(w *world, _, cart *pod) {
			cart.ServesAddress(80, "10.0.0.7", 1)
			w.unmeshed("shop/heir", "10.0.0.7").Status.StartTime.Time = edgestest.Now
		},
	} {
		w := &world{}
		change(w, w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2"))
		if p := plan(t, w, edges.Filter{}, Options{}); len(p.documents) != 2 || !strings.Contains(fmt.Sprint(p.documents[0].comments), want) {
			t.Errorf("got %d policies and %v, want no port opened and %q", len(p.documents), p.documents[0].comments, want)
		}
	}
}

func TestSharedAccountIsWarnedOf(t *testing.T) {
	w := &world{}
	w.meshed("shop/cart", "10.0.0.2").Serves(80, w.meshed("shop/web", "10.0.0.1"), 1)
	w.meshed("shop/other", "10.0.0.3").Spec.ServiceAccountName = "web"
	if got := plan(t, w, edges.Filter{}, Options{}).Warnings(); len(got) != 1 || !strings.Contains(got[0], "service account: deploy/other") {
		t.Errorf("got %q", got)
	}
}

func TestPoliciesReplaceOnlyTheirOwnAndNeverLoosenThem(t *testing.T) {
	w := &world{}
	w.meshed("shop/cart", "10.0.0.2")
	expect := func(why string, options Options, want string) {
		t.Helper()
		_, policies := written(t, w, options)
		if policies[0].Name != want {
			t.Errorf("%s: got %s, want %s", why, policies[0].Name, want)
		}
		w.apply(policies)
	}
	expect("at first", Options{Audit: true}, "cart-deploy-closed")
	expect("enforcing what was audited", Options{}, "cart-deploy-closed")
	expect("auditing beside what is enforced", Options{Audit: true}, "cart-deploy-closed.v2")
	w.objects.Policies[0].Spec.MaxRequests = 10
	expect("beside one that has been added to", Options{}, "cart-deploy-closed.v2")
	w.objects.Policies[1].Labels = nil
	expect("beside a person's", Options{}, "cart-deploy-closed.v3")

	for _, party := range []edges.Party{{Kind: "Deployment", Name: strings.Repeat("a", 253)}, {Kind: "Thing", Name: "Not a name"}} {
		if name := new(planner).freeName(&document{workload: party}, "80"); len(validation.IsDNS1123Subdomain(name)) > 0 {
			t.Errorf("%+v gets the name %q", party, name)
		}
	}
}

func TestSelectorOutlastsARolloutAndTakesNoOtherWorkload(t *testing.T) {
	own := func(p *pod, kind, name string, labels map[string]string) {
		p.Labels, p.OwnerReferences = labels, []metav1.OwnerReference{{APIVersion: "test/v1", Kind: kind, Name: name, Controller: new(true)}}
	}
	for want, change := range map[string]func(w *world, cart *pod){
		"matchLabels: app: cart": func(_ *world, cart *pod) { cart.Labels["git-commit"] = "abc" },
		"matchExpressions: - key: track operator: NotIn values: - canary - idle matchLabels: app: cart": func(w *world, _ *pod) {
			for i, track := range []string{"canary", "idle"} {
				labels := map[string]string{"app": "cart", "track": track}
				w.unmeshed("shop/cart-"+track, "10.0.0.9").Labels = map[string]string{"app": "cart", "track": track, "pod-template-hash": "5d8"}
				w.objects.Owners[i+1].Spec.Selector.MatchLabels, w.objects.Owners[i+1].Spec.Template.Labels = labels, labels
			}
			w.Pods = w.Pods[:2] // the second is scaled to zero
		},
		"matchLabels: app: cart tier: front": func(w *world, cart *pod) {
			cart.Labels["tier"], w.objects.Owners[0].Spec.Template.Labels["tier"] = "front", "front"
			own(w.unmeshed("shop/x", "10.0.0.9"), "Task", "migrate", map[string]string{"app": "cart"})
		},
		"matchLabels: app.kubernetes.io/instance: eu app.kubernetes.io/name: cart": func(_ *world, cart *pod) {
			own(cart, "Rollout", "cart", map[string]string{
				"app.kubernetes.io/name": "cart", "app.kubernetes.io/instance": "eu", "app.kubernetes.io/version": "2", "rollouts-pod-template-hash": "a", "commit": "b",
			})
		},
		"matchLabels: batch.kubernetes.io/job-name: once": func(_ *world, cart *pod) {
			own(cart, "Job", "once", map[string]string{"batch.kubernetes.io/job-name": "once", "batch.kubernetes.io/controller-uid": "1"})
		},
		"its pods share no label": func(_ *world, cart *pod) {
			own(cart, "CronJob", "nightly", map[string]string{"batch.kubernetes.io/job-name": "nightly-1", "job-name": "nightly-1", "weirmesh.io/injected": "true"})
		},
	} {
		w := &world{}
		change(w, w.meshed("shop/cart", "10.0.0.2"))
		p := plan(t, w, edges.Filter{}, Options{})
		if len(p.documents) == 0 {
			if !strings.Contains(p.Omitted[0], want) {
				t.Errorf("got %q, want %q", p.Omitted, want)
			}
		} else if got := strings.Join(strings.Fields(asYAML(t, p.documents[0].Spec.PodSelector)), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestTextFromTheClusterStaysText(t *testing.T) {
	w := &world{}
	e := w.meshed("shop/cart", "10.0.0.2").Serves(8080, w.meshed("shop/web", "10.0.0.1"), 1)
	e.Caller = debugapi.Party{Namespace: edgestest.Hostile, Account: edgestest.Hostile, Workload: edgestest.Hostile, WorkloadKind: edgestest.Hostile}
	e.Denials = []debugapi.Denial{{Cause: edgestest.Hostile, Policy: edgestest.Hostile, Count: 1, Last: edgestest.Now}}
	withBadAccount, omitted := written(t, w, Options{})
	e.Caller.Namespace, e.Caller.Account = "shop", "web"
	withBadWorkload, whole := written(t, w, Options{})
	edgestest.ExpectEscaped(t, withBadAccount)
	edgestest.ExpectEscaped(t, withBadWorkload)
	if len(omitted) != 1 || len(whole) != 3 {
		t.Errorf("want web's policy alone in:\n%s\nand cart's two as well in:\n%s", withBadAccount, withBadWorkload)
	}
}

func TestNoPoliciesAreWrittenForAControllerThatDoesNotCombineThem(t *testing.T) {
	w := shop(t)
	w.objects.Policies[0].Status.Conditions = []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionTrue}}
	if _, err := NewPlan(w.Graph(t, "shop", edges.Filter{}), &w.objects, Options{}); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("got %v", err)
	}
}
