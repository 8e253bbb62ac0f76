package lockdown

import (
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/edges/edgestest"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
)

// lockDown applies what is written, and returns what goes to standard error.
func (w *world) lockDown(t *testing.T, filter edges.Filter, options Options) string {
	t.Helper()
	p := plan(t, w, filter, options)
	for _, d := range p.documents {
		d.CreationTimestamp = metav1.NewTime(edgestest.Ago(time.Hour))
		w.apply([]v1alpha1.InboundPolicy{d.InboundPolicy})
	}
	return strings.Join(slices.Concat(p.Warnings(), p.Omitted), "\n")
}

// track adds the Deployment shop/APP-TRACK, whose pods have the labels app and track.
func (w *world) track(app, track, ip string) *pod {
	p, owner := w.meshed("shop/"+app+"-"+track, ip), &w.objects.Owners[len(w.objects.Owners)-1]
	p.Labels = map[string]string{"app": app, "track": track, "pod-template-hash": "5d8"}
	owner.Spec.Selector.MatchLabels = map[string]string{"app": app, "track": track}
	owner.Spec.Template.Labels = owner.Spec.Selector.MatchLabels
	return p
}

func (w *world) remove(gone *pod) {
	w.Pods = slices.DeleteFunc(w.Pods, func(p *pod) bool { return p == gone })
	w.objects.Owners = slices.DeleteFunc(w.objects.Owners, func(o Owner) bool { return o.Metadata.Name == edges.WorkloadOf(&gone.Pod).Name })
}

// expectCallers takes the names of all the pods that may call port 8080.
func (w *world) expectCallers(t *testing.T, callee *pod, want string) {
	t.Helper()
	var got []string
	for _, caller := range w.Pods {
		if w.access(caller, callee, 8080) != nil {
			got = append(got, caller.Name)
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%s admits %q, want %q", callee.Name, got, want)
	}
}

func expectSaid(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("want %q in:\n%s", want, got)
	}
}

func TestPodThatInheritedPoliciesKeepsThemUntilItHasItsOwn(t *testing.T) {
	w := &world{}
	web, cart := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2")
	cart.Serves(8080, web, 1)
	w.lockDown(t, edges.Filter{}, Options{})
	canary := w.track("cart", "canary", "10.0.0.3")
	canary.Seen.Since = edgestest.Ago(time.Minute)
	const held = "deploy/cart gets no policy: its present ones also cover deploy/cart-canary"
	expectSaid(t, w.lockDown(t, edges.Filter{}, Options{MinWatch: time.Hour}), held)
	w.expectCallers(t, canary, "web-1")
	expectSaid(t, w.lockDown(t, edges.Filter{Only: edgestest.Pattern(t, "deploy/cart")}, Options{}), held)
	w.expectCallers(t, canary, "web-1")

	scaledToZero := *w
	scaledToZero.Pods = w.Pods[:2]
	expectSaid(t, strings.Join(plan(t, &scaledToZero, edges.Filter{}, Options{}).Omitted, "\n"), held)

	_, policies := written(t, w, Options{})
	for i := range policies {
		w.apply(policies[i : i+1])
		w.expectCallers(t, cart, "web-1")
		w.expectCallers(t, canary, "web-1")
	}
	if len(policies) != 5 {
		t.Errorf("got %d policies, want those of all three", len(policies))
	}
}

func TestCallerThatSidecarsHaveForgottenIsKeptUnlessExcluded(t *testing.T) {
	for _, name := range []string{"", "once", "sa/batch"} {
		w := &world{}
		web, cart, once := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2"), w.meshed("shop/once", "10.0.0.3")
		once.Spec.ServiceAccountName = "batch"
		cart.Serves(8080, once, 1)
		w.lockDown(t, edges.Filter{}, Options{Audit: true})
		cart.Seen.Inbound = nil
		if name != "" { // which leaves the port with no caller
			w.lockDown(t, edges.Filter{}, Options{})
			expectSaid(t, w.lockDown(t, edges.Filter{Exclude: []edges.Pattern{edgestest.Pattern(t, name)}}, Options{}), "No longer listed for port 8080: shop/batch")
			w.expectCallers(t, cart, "")
			continue
		}
		w.remove(once)
		cart.Serves(8080, web, 1)
		w.lockDown(t, edges.Filter{}, Options{})
		w.Pods = append(w.Pods, once)
		w.expectCallers(t, cart, "web-1 once-3")
	}
}

func TestEarlierAddressIsKeptOnlyWhileItsPodHasIt(t *testing.T) {
	w := &world{}
	cart, legacy := w.meshed("shop/cart", "10.0.0.2"), w.unmeshed("shop/legacy", "10.0.0.3")
	cart.Serves(8080, legacy, 1)
	w.lockDown(t, edges.Filter{}, Options{Audit: true})
	cart.Seen.Inbound = nil
	w.lockDown(t, edges.Filter{}, Options{})
	w.expectCallers(t, cart, "legacy-3")
	w.remove(legacy)
	w.unmeshed("shop/heir", "10.0.0.3").Status.StartTime.Time = edgestest.Now
	expectSaid(t, w.lockDown(t, edges.Filter{}, Options{}), "10.0.0.3 (gone) is left out")
	w.expectCallers(t, cart, "")
}

func TestWhatAPersonAddedToAWrittenPolicyIsKept(t *testing.T) {
	w := &world{}
	web, cart := w.meshed("shop/web", "10.0.0.1"), w.meshed("shop/cart", "10.0.0.2")
	w.meshed("ops/monitor", "10.0.0.3")
	w.unmeshed("ops/probe", "10.0.1.4")
	cart.Serves(8080, web, 1)
	w.lockDown(t, edges.Filter{}, Options{Audit: true})
	allow := w.objects.Policies[0].Spec.Allow
	allow.Namespaces, allow.CIDRs = []v1alpha1.NamespaceName{"ops"}, []string{"10.0.1.0/24"}
	w.lockDown(t, edges.Filter{}, Options{})
	w.expectCallers(t, cart, "web-1 monitor-3 probe-4")

	port := &w.objects.Policies[slices.IndexFunc(w.objects.Policies, func(p v1alpha1.InboundPolicy) bool { return p.Name == "cart-deploy-8080" })]
	port.Spec.Ports = append(port.Spec.Ports, port.Spec.Ports[0])
	port.Spec.Ports[1].IntVal++
	if got := plan(t, w, edges.Filter{}, Options{}).documents[0].Name; got != "cart-deploy-8080.v2" {
		t.Errorf("%s replaces a policy that has gained a port", got)
	}
}

func TestExclusionThatNamesNothingIsAnError(t *testing.T) {
	for name, known := range map[string]bool{"reprot": false, "sts/web": false, "10.9.9.9": false, "sa/nobody": false, "redis": true, "sa/web": true, "203.0.113.9": true} {
		w := shop(t)
		_, err := NewPlan(w.Graph(t, "shop", edges.Filter{Exclude: []edges.Pattern{edgestest.Pattern(t, name)}, Since: time.Second}), &w.objects, Options{})
		if known != (err == nil) || !known && !strings.Contains(err.Error(), name) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestUnknownAddressIsNeverAllowedUnasked(t *testing.T) {
	w := &world{}
	cart, gone := w.meshed("shop/cart", "10.0.0.2"), w.unmeshed("shop/gone", "10.0.0.3")
	cart.Serves(8080, gone, 1)
	w.remove(gone)
	if p := plan(t, w, edges.Filter{}, Options{}); len(p.documents) > 0 || !strings.Contains(p.Omitted[0], "10.0.0.3") {
		t.Errorf("got %d policies and %q", len(p.documents), p.Omitted)
	}
	if text, _ := written(t, w, Options{Audit: true}); strings.Contains(text, "10.0.0.3/32") {
		t.Errorf("it is on the audit list:\n%s", text)
	}
	w.lockDown(t, edges.Filter{Exclude: []edges.Pattern{edgestest.Pattern(t, "10.0.0.3")}}, Options{})
	w.lockDown(t, edges.Filter{}, Options{}) // now that it is refused, it is no obstacle
	w.Pods = append(w.Pods, gone)
	w.expectCallers(t, cart, "")
}

func TestExcludingAnUnmeshedPodKeepsAMeshedCallerOfItsAccount(t *testing.T) {
	w := &world{}
	cart, nightly, legacy := w.meshed("shop/cart", "10.0.0.2"), w.meshed("shop/nightly", "10.0.0.3"), w.unmeshed("shop/legacy", "10.0.0.4")
	nightly.Spec.ServiceAccountName, legacy.Spec.ServiceAccountName = "default", "default"
	cart.Serves(8080, nightly, 1)
	w.lockDown(t, edges.Filter{}, Options{Audit: true})
	cart.Seen.Inbound = nil
	cart.Serves(8080, legacy, 1)
	w.lockDown(t, edges.Filter{Exclude: []edges.Pattern{edgestest.Pattern(t, "deploy/legacy")}}, Options{})
	w.expectCallers(t, cart, "nightly-3")
}

func TestAuditKeepsAnOutsideHostThatAnEarlierRunListed(t *testing.T) {
	w := &world{}
	cart := w.meshed("shop/cart", "10.0.0.2")
	cart.ServesAddress(8080, "203.0.113.9", 1)
	w.lockDown(t, edges.Filter{}, Options{Audit: true, Outside: outside})
	cart.Seen.Inbound = nil
	w.lockDown(t, edges.Filter{}, Options{Audit: true})
	if omitted := plan(t, w, edges.Filter{}, Options{}).Omitted; len(omitted) != 1 {
		t.Errorf("without --outside, it omits %q", omitted)
	}
	text, _ := written(t, w, Options{Outside: outside})
	expectSaid(t, text, "203.0.113.9/32")
}

func TestErrorNamesThePortOfACallerThatOnlyAnEarlierPolicyLists(t *testing.T) {
	w := &world{}
	cart := w.meshed("shop/cart", "10.0.0.2")
	cart.Serves(8080, w.meshed("shop/web", "10.0.0.1"), 1)
	w.meshed("shop/web", "10.0.1.1")
	w.lockDown(t, edges.Filter{}, Options{Audit: true})
	cart.Seen.Inbound = nil
	w.policy(t, "zone", "podSelector: {}, allow: {cidrs: [10.0.0.0/24]}")
	expectSaid(t, w.lockDown(t, edges.Filter{}, Options{}), "only some addresses of sa/web to port 8080")
}

func TestUnknownAddressThatMaySendNothingIsLeftOut(t *testing.T) {
	w := &world{}
	w.meshed("shop/cart", "10.0.0.2").ServesAddress(8080, "198.51.100.1", 1)
	w.policy(t, "void", "podSelector: {}, allow: {rules: [{cidrs: [198.51.100.0/24], http: [{}]}]}")
	text, _ := written(t, w, Options{})
	expectSaid(t, text, "198.51.100.1 is left out")
}
