//go:build e2e

package controlplane

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/authority"
	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/controlplane/internal/identity"
	"github.com/weirmesh/weir/controlplane/internal/inbound"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/watcher"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/internal/inject"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/testenv"
	"github.com/weirmesh/weir/internal/testpki"
)

const workloadSecret = "weir-workload-ca"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	if err := wait.PollUntilContextTimeout(t.Context(), 50*time.Millisecond, 2*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// startAPIServer runs one on loopback, with the chart's CRDs, until the test ends.
func startAPIServer(t *testing.T) (*rest.Config, client.Client) {
	log.SetLogger(logr.Discard())
	server := &envtest.Environment{
		UseExistingCluster: new(false),
		ControlPlane: envtest.ControlPlane{
			Etcd:      &envtest.Etcd{Path: testenv.NeedProgram(t, "etcd")},
			APIServer: &envtest.APIServer{Path: testenv.NeedProgram(t, "kube-apiserver")},
		},
		CRDDirectoryPaths: []string{
			"../charts/weir/templates/weirmesh.io_servicepolicies.yaml", "../charts/weir/templates/weirmesh.io_inboundpolicies.yaml",
		},
		ControlPlaneStartTimeout: 2 * time.Minute, ControlPlaneStopTimeout: time.Minute,
		CRDInstallOptions: envtest.CRDInstallOptions{MaxTime: time.Minute},
	}
	t.Cleanup(func() { must(t, server.Stop()) })
	cluster, err := server.Start()
	must(t, err)
	kinds := runtime.NewScheme()
	must(t, errors.Join(scheme.AddToScheme(kinds), v1alpha1.AddToScheme(kinds)))
	api, err := client.New(cluster, client.Options{Scheme: kinds})
	must(t, err)
	return cluster, api
}

// TestReplicas runs the reconcilers against a real API server on loopback. Each
// case installs in a namespace of its own. They mostly wait, so all run at once.
func TestReplicas(t *testing.T) {
	t.Parallel()
	cluster, api := startAPIServer(t)
	var cases sync.WaitGroup
	for name, test := range map[string]func(*installation){
		"first-replicas-agree-on-their-roots":    firstReplicasAgreeOnTheirRoots,
		"replica-replaces-leader-with-no-issuer": replicaReplacesALeaderWithNoIssuer,
		"follower-succeeds-a-dead-leader":        followerSucceedsADeadLeader,
		"replica-with-another-issuer-takes-over": replicaWithAnotherIssuerTakesOver,
		"reconcilers-follow-the-catalogs-pods":   reconcilersFollowTheCatalogsPods,
		"status-follows-the-catalogs-services":   statusFollowsTheCatalogsServices,
	} {
		cases.Go(func() {
			t.Run(name, func(t *testing.T) {
				must(t, api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
				test(&installation{t: t, cluster: cluster, api: api, namespace: name})
			})
		})
	}
	cases.Wait()
}

type installation struct {
	t         *testing.T
	cluster   *rest.Config
	api       client.Client
	namespace string
}

func (in *installation) named(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: in.namespace, Name: name}
}

func (in *installation) get(object client.Object) error {
	return in.api.Get(in.t.Context(), client.ObjectKeyFromObject(object), object)
}

// replica is a controller without its servers.
type replica struct {
	election     *leader.Election
	certificates *authority.Authority
	identities   *identity.Authority

	cutOff       atomic.Bool
	secretWrites atomic.Int32
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// start runs a replica until the test ends.
func (in *installation) start(lifetime time.Duration, issuerSecret string, more ...func(manager.Manager, *leader.Election, *watcher.Watcher) error) *replica {
	t, r := in.t, &replica{}
	cluster := rest.CopyConfig(in.cluster)
	cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if r.cutOff.Load() {
				return nil, errors.New("the replica is cut off")
			}
			if request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/secrets") {
				r.secretWrites.Add(1)
				if t.Context().Err() == nil && !r.election.Leading() {
					t.Error("a follower wrote a Secret")
				}
			}
			return next.RoundTrip(request)
		})
	})
	m, err := manager.New(cluster, manager.Options{
		Scheme: in.api.Scheme(), Cache: cacheOptions(in.namespace),
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	must(t, err)
	r.election, err = leader.Join(m, in.namespace)
	must(t, err)
	domain := spiffeid.RequireTrustDomainFromString("example.test")
	expiry := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: "expiry"}, []string{"certificate"})
	r.certificates = authority.New(authority.Config{Namespace: in.namespace, Host: "controller", Lifetime: time.Hour}, expiry)
	r.identities, err = identity.New(identity.Config{
		Namespace: in.namespace, TrustDomain: domain, Lifetime: lifetime, RootLifetime: 24 * time.Hour, IssuerSecret: issuerSecret,
	}, expiry)
	must(t, err)
	objects := watcher.New(m, catalog.New(catalog.Config{}), domain)
	must(t, errors.Join(r.certificates.Register(m, r.election, objects), r.identities.Register(m, r.election)))
	for _, register := range more {
		must(t, register(m, r.election, objects))
	}
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.Start(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return r
}

func (r *replica) ready() bool {
	return r.certificates.Ready(nil) == nil && r.identities.Ready(nil) == nil
}

func (r *replica) roots() string {
	roots, _ := r.identities.Roots()
	return string(slices.Concat(roots...))
}

func firstReplicasAgreeOnTheirRoots(in *installation) {
	a, b := in.start(time.Hour, ""), in.start(time.Hour, "")
	await(in.t, "both to turn ready", func() bool { return a.ready() && b.ready() })
	if a.roots() != b.roots() {
		in.t.Error("their roots differ")
	}
}

// A rolling upgrade leaves even a replica that is not ready until a new one is.
func replicaReplacesALeaderWithNoIssuer(in *installation) {
	broken := in.start(16*time.Second, "missing")
	await(in.t, "the first replica to lead", broken.election.Leading)
	await(in.t, "the replica with good settings", in.start(16*time.Second, "").ready)
}

func followerSucceedsADeadLeader(in *installation) {
	t := in.t
	first := in.start(time.Hour, "")
	await(t, "the first replica", first.ready)
	second := in.start(time.Hour, "")
	await(t, "the second replica", second.ready)
	roots := second.roots()
	serving, err := second.certificates.GetCertificate(nil)
	must(t, err)

	first.cutOff.Store(true)
	for _, name := range []string{authority.SecretName, workloadSecret} {
		must(t, in.api.Delete(t.Context(), &corev1.Secret{ObjectMeta: in.named(name)}))
	}
	await(t, "the second replica to lead", func() bool {
		wrote := second.secretWrites.Load() > 0
		leading := second.election.Leading()
		if !second.ready() || wrote && !leading {
			t.Fatalf("the follower is ready: %t, and has written: %t", second.ready(), wrote)
		}
		return leading
	})
	await(t, "new roots", func() bool {
		now, err := second.certificates.GetCertificate(nil)
		return err == nil && now != serving && second.roots() != roots
	})
}

// A rolling upgrade stops no old replica until a new one is ready.
func replicaWithAnotherIssuerTakesOver(in *installation) {
	t := in.t
	const lifetime = 16 * time.Second
	old := in.start(lifetime, "")
	await(t, "the old replica", old.ready)
	own := old.roots()
	root := testpki.NewRoot()
	issuer := root.NewIssuer(time.Hour)
	must(t, in.api.Create(t.Context(), &corev1.Secret{
		ObjectMeta: in.named("issuer"),
		StringData: map[string]string{"ca.crt": root.CertPEM(), "tls.crt": issuer.CertPEM(), "tls.key": issuer.KeyPEM()},
	}))
	next := in.start(lifetime, "issuer")
	await(t, "the new replica, with both roots at both", func() bool {
		return next.ready() && next.roots() == own+string(root.Leaf.Raw) && old.roots() == next.roots()
	})
	lease := &coordinationv1.Lease{ObjectMeta: in.named(mesh.Controller)}
	must(t, in.get(lease))
	if *lease.Spec.LeaseTransitions == 0 {
		t.Error("the new replica's root was stored, and the Lease never changed hands")
	}

	// Should the upgrade stall, the old replica must get its own root extended.
	await(t, "the old replica to lose the Lease", func() bool { return !old.election.Leading() })
	writes := old.secretWrites.Load()
	await(t, "the old replica to write again", func() bool { return old.secretWrites.Load() > writes })
	chain, err := old.identities.Sign(spiffeid.RequireFromString("spiffe://example.test/a").URL(), endpoints.Workload{}, issuer.Leaf.PublicKey, time.Now())
	must(t, err)
	roots, err := x509.ParseCertificates([]byte(own))
	must(t, err)
	signer, err := x509.ParseCertificate(chain[1])
	must(t, errors.Join(err, signer.CheckSignatureFrom(roots[0])))
}

func reconcilersFollowTheCatalogsPods(in *installation) {
	t := in.t
	all := &v1alpha1.InboundPolicy{ObjectMeta: in.named("all"), Spec: v1alpha1.InboundPolicySpec{MTLS: v1alpha1.MTLSStrict}}
	must(t, in.api.Create(t.Context(), all))
	in.start(time.Hour, "", func(m manager.Manager, election *leader.Election, objects *watcher.Watcher) error {
		return errors.Join(m.Add(objects), inbound.KeepStatus(m, election, objects))
	})
	awaitPods := func(want int32) {
		t.Helper()
		await(t, "the policy's status", func() bool {
			return in.get(all) == nil && len(all.Status.Conditions) > 0 && all.Status.Pods == want
		})
	}
	awaitPods(0)
	trust := &corev1.ConfigMap{ObjectMeta: in.named(inject.TrustConfigMap)}
	if err := in.get(trust); !apierrors.IsNotFound(err) {
		t.Fatalf("looking for the roots in a namespace with no sidecar gives %v", err)
	}

	pod := &corev1.Pod{ObjectMeta: in.named("meshed"), Spec: corev1.PodSpec{
		InitContainers: []corev1.Container{{Name: mesh.InitContainer, Image: "weir"}, {Name: mesh.ProxyContainer, Image: "weir"}},
		Containers:     []corev1.Container{{Name: "app", Image: "app"}},
	}}
	pod.Labels = map[string]string{inject.InjectedLabel: "true"}
	must(t, in.api.Create(t.Context(), pod))
	awaitPods(1)
	await(t, "the namespace's copy of the roots", func() bool { return in.get(trust) == nil })
	must(t, in.api.Delete(t.Context(), pod))
	awaitPods(0)
}

func statusFollowsTheCatalogsServices(in *installation) {
	t := in.t
	web := &v1alpha1.ServicePolicy{ObjectMeta: in.named("web"), Spec: v1alpha1.ServicePolicySpec{TargetRefs: []v1alpha1.TargetRef{{Name: "web"}}}}
	must(t, in.api.Create(t.Context(), web))
	in.start(time.Hour, "", func(m manager.Manager, election *leader.Election, objects *watcher.Watcher) error {
		return errors.Join(m.Add(objects), policy.KeepStatus(m, election, objects))
	})
	awaitTargets := func(want string) {
		t.Helper()
		await(t, "the policy's status", func() bool {
			now := &v1alpha1.ServicePolicy{ObjectMeta: in.named(web.Name)}
			return in.get(now) == nil && len(now.Status.Conditions) > 0 && now.Status.Targets == want
		})
	}
	awaitTargets("")
	service := &corev1.Service{ObjectMeta: in.named("web"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	must(t, in.api.Create(t.Context(), service))
	awaitTargets("web")
	must(t, in.api.Delete(t.Context(), service))
	awaitTargets("")
}
