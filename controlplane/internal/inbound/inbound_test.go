package inbound

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
	"github.com/weirmesh/weir/internal/mesh"
)

func meshedPod(app string, ports ...inboundpolicy.Port) *backends.Pod {
	return &backends.Pod{
		Labels:  backends.NewLabels(map[string]string{"app": app}),
		Sidecar: &backends.Sidecar{Ports: ports, Inbound: mesh.InboundPortsOf([]string{mesh.SkipInboundFlag, "443"})},
	}
}

var (
	httpPort, metricsPort = inboundpolicy.Port{Name: "http", Number: 8080}, inboundpolicy.Port{Name: "metrics", Number: 9090}

	web = meshedPod("web", httpPort, metricsPort, inboundpolicy.Port{Name: "https", Number: 443})
)

const ofWeb = "podSelector: {matchLabels: {app: web}}, "

// policies are named a, b, c and so on, from the oldest.
func policies(t *testing.T, specs ...string) (all []*inboundpolicy.Policy) {
	t.Helper()
	for i, spec := range specs {
		object := &v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{
			Namespace: "shop", Name: string(rune('a' + i)), CreationTimestamp: metav1.NewTime(time.Unix(int64(i), 0)),
		}}
		if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &object.Spec); err != nil {
			t.Fatal(err)
		}
		all = append(all, inboundpolicy.New(object))
	}
	return all
}

// describe gives each rule as "PORT: FIELD...", with * for the default.
func describe(rules *discoveryv1.Inbound) string {
	list := func(l *discoveryv1.AllowList) (entries []string) {
		for _, account := range l.GetAccounts() {
			entries = append(entries, account.GetNamespace()+"/"+account.GetName())
		}
		return slices.Concat(entries, l.GetNamespaces(), l.GetNetworks())
	}
	fields := func(rule *discoveryv1.InboundRule) (text string) {
		if rule.GetStrict() {
			text += " strict"
		}
		if rule.GetAllow() != nil {
			text += fmt.Sprint(map[bool]string{false: " allow", true: " audit"}[rule.GetAudit()], list(rule.GetAllow()))
		}
		if rule.GetAuditList() != nil {
			text += fmt.Sprint(" audit", list(rule.GetAuditList()))
		}
		if rule.GetMaxRequests() > 0 {
			text += fmt.Sprintf(" %d of %s", rule.GetMaxRequests(), rule.GetPolicy())
		}
		if rule.GetIdentityHeader() {
			text += " header"
		}
		return text
	}
	text := "*:" + fields(rules.GetDefaultRule())
	for _, port := range slices.Sorted(maps.Keys(rules.GetRules())) {
		text += fmt.Sprintf("; %d:%s", port, fields(rules.GetRules()[port]))
	}
	return text
}

func TestEachFieldComesFromTheHighestRankThatSetsIt(t *testing.T) {
	for name, c := range map[string]struct {
		chartStrict bool
		specs       []string
		want        string
	}{
		"a bound keeps a default deny": {
			specs: []string{"mtls: Strict, allow: {}", ofWeb + "ports: [http], maxRequests: 10"},
			want:  "*: strict allow[]; 8080: strict allow[] 10 of b",
		},
		"an allow list opens a default deny, and keeps it Strict": {
			specs: []string{"mtls: Strict, allow: {}", ofWeb + "allow: {serviceAccounts: [{name: cart}]}"},
			want:  "*: strict allow[shop/cart]",
		},
		"the identity header outlasts a policy that leaves it out, and not one of a higher rank that says None": {
			specs: []string{"callerIdentity: Header", ofWeb + "maxRequests: 1", "ports: [metrics], callerIdentity: None"},
			want:  "*: 1 of b header; 9090: 1 of b",
		},
		"within a rank Header beats None, and so does a mode of a later release": {
			specs: []string{"callerIdentity: None", "ports: [80, 81], callerIdentity: None", "ports: [80], callerIdentity: Header", "ports: [81], callerIdentity: Later"},
			want:  "*:; 80: header; 81: header",
		},
		"the chart is the lowest rank": {
			chartStrict: true,
			specs:       []string{"maxRequests: 3", "ports: [metrics], mtls: Permissive"},
			want:        "*: strict 3 of a; 9090: 3 of a",
		},
		"a higher rank may loosen what it sets": {
			specs: []string{"mtls: Strict, allow: {}, maxRequests: 1", ofWeb + "mtls: Permissive, maxRequests: 9", "ports: [80], allow: {cidrs: [0.0.0.0/0]}"},
			want:  "*: allow[] 9 of b; 80: allow[0.0.0.0/0] 9 of b",
		},
		"a port named for the whole namespace outranks a selector": {
			specs: []string{ofWeb + "mtls: Strict", "ports: [metrics], mtls: Permissive"},
			want:  "*: strict; 9090:",
		},
		"policies that name a port have one rank, with a selector or without, by name or by number": {
			specs: []string{
				ofWeb + "ports: [http], mtls: Permissive, maxRequests: 9, allow: {namespaces: [ops, ci]}",
				"ports: [8080], mtls: Strict, maxRequests: 4, allow: {namespaces: [ops, bank]}",
				"ports: [http, 8080], allow: {}",
			},
			want: "*:; 8080: strict allow[bank ci ops] 4 of b",
		},
		"an empty selector is for the namespace however it is written": {
			specs: []string{"podSelector: {matchLabels: {}, matchExpressions: []}, mtls: Permissive", "mtls: Strict"},
			want:  "*: strict",
		},
		"an expression is a selector": {
			specs: []string{"mtls: Strict", "podSelector: {matchExpressions: [{key: tier, operator: DoesNotExist}]}, mtls: Permissive"},
			want:  "*:",
		},
		"an audit list stands beside an enforced one, and adds nobody to it": {
			specs: []string{"allow: {namespaces: [ops]}", "allow: {mode: Audit, namespaces: [ci]}", "ports: [http], allow: {mode: Audit, namespaces: [bank]}"},
			want:  "*: allow[ops] audit[ci]; 8080: allow[ops] audit[bank]",
		},
		"an enforced list overrides an audit list of a lower rank": {
			specs: []string{"allow: {mode: Audit}", "ports: [http], allow: {mode: Enforce, namespaces: [ops]}"},
			want:  "*: audit[]; 8080: allow[ops]",
		},
		"ports share the bound of the policy that gave it": {
			specs: []string{"ports: [1, 2, 3], maxRequests: 10", "ports: [1], mtls: Strict", "ports: [2], maxRequests: 5"},
			want:  "*:; 1: strict 10 of a; 2: 5 of c; 3: 10 of a",
		},
		"of equal bounds the one that more ports share wins, and then the first name": {
			specs: []string{"ports: [1], maxRequests: 10", "ports: [1, 2], maxRequests: 10", "ports: [2, 1], maxRequests: 10"},
			want:  "*:; 1: 10 of b; 2: 10 of b",
		},
		"a policy that does not select the port gives it nothing": {
			specs: []string{
				"mtls: Strict",
				"ports: [grpc, 443, https], mtls: Permissive",
				"podSelector: {matchLabels: {app: job}}, mtls: Permissive",
				"podSelector: {matchLabels: {'a b': c}}, mtls: Permissive",
			},
			want: "*: strict",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if got := describe(Rules(web, policies(t, c.specs...), c.chartStrict)); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestRuleNamesThePoliciesThatDecideAccess(t *testing.T) {
	rules := Rules(web, policies(t, "mtls: Strict", ofWeb+"allow: {}", "ports: [http], maxRequests: 1", "ports: [metrics], mtls: Permissive"), false)
	for port, want := range map[uint32][2]string{8080: {"a,b", "c"}, 9090: {"b", "b"}} {
		if rule := rules.GetRules()[port]; [2]string{rule.GetAccessPolicies(), rule.GetPolicy()} != want {
			t.Errorf("port %d: got %v, want %q", port, rule, want)
		}
	}
}

// published returns the InboundPolicies in YAML files and in the YAML blocks of pages.
func published(t *testing.T, paths ...string) (all []*inboundpolicy.Policy) {
	t.Helper()
	for _, path := range paths {
		text, err := os.ReadFile("../../../" + path)
		if err != nil {
			t.Fatal(err)
		}
		for _, document := range regexp.MustCompile("(?m)^(---|```.*)$").Split(string(text), -1) {
			if !strings.Contains(document, "\nkind: InboundPolicy\n") {
				continue
			}
			var object v1alpha1.InboundPolicy
			if err := yaml.UnmarshalStrict([]byte(document), &object); err != nil {
				t.Fatalf("%s: %v", path, err)
			}
			object.Namespace, object.CreationTimestamp = "shop", metav1.NewTime(time.Unix(int64(len(all)), 0))
			all = append(all, inboundpolicy.New(&object))
		}
	}
	return all
}

func TestSamplesAndTheReadmeHoldTogether(t *testing.T) {
	all := published(t, "config/policies/inbound-strict.yaml", "README.md", "config/policies/inbound-allow.yaml", "config/policies/inbound-bound.yaml")
	for pod, want := range map[*backends.Pod]string{
		meshedPod("search", httpPort, metricsPort): "*: strict allow[shop/storefront] 10 of search; " +
			"8080: strict allow[shop/storefront] 10 of ten-workers; 9090: allow[shop/storefront] 10 of search",
		meshedPod("server", httpPort):      "*: strict; 8080: strict audit[shop/storefront operations]",
		meshedPod("exporter", metricsPort): "*: strict; 9090:",
	} {
		if got := describe(Rules(pod, all, false)); got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", pod.Labels.Get("app"), got, want)
		}
	}
}
