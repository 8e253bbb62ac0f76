package lockdown

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/cmd/weir/internal/edges/edgestest"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
)

// world also has the Deployment of each pod, and the policies.
type world struct {
	edgestest.World
	objects Objects
}

type pod = edgestest.Pod

func (w *world) addOwner(p *pod) *pod {
	namespace, name := p.Namespace, edges.WorkloadOf(&p.Pod).Name
	owner := Owner{Kind: "Deployment", Metadata: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	owner.Spec.Selector.MatchLabels, owner.Spec.Template.Labels = map[string]string{"app": name}, map[string]string{"app": name}
	w.objects.Owners = append(w.objects.Owners, owner)
	return p
}

func (w *world) meshed(deployment, ip string) *pod   { return w.addOwner(w.Meshed(deployment, ip)) }
func (w *world) unmeshed(deployment, ip string) *pod { return w.addOwner(w.Unmeshed(deployment, ip)) }

// policy adds one to the namespace shop.
func (w *world) policy(t *testing.T, name, spec string) {
	t.Helper()
	p := v1alpha1.InboundPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
		t.Fatal(err)
	}
	w.objects.Policies = append(w.objects.Policies, p)
}

func shop(t *testing.T) *world {
	w := &world{World: *edgestest.Shop()}
	for _, p := range w.Pods {
		w.addOwner(p)
	}
	w.policy(t, "orders", `podSelector: {matchLabels: {app: orders}}, allow: {serviceAccounts: [{name: cart}, {name: nightly}],
		rules: [{namespaces: [ops], http: [{methods: [GET], path: /health}]}]}`)
	return w
}
