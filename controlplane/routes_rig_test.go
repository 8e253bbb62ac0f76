//go:build e2e

package controlplane

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/controlplane/internal/discovery"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/routes"
	"github.com/weirmesh/weir/controlplane/internal/watcher"
	"github.com/weirmesh/weir/endpoints"
	"github.com/weirmesh/weir/endpoints/controller"
	"github.com/weirmesh/weir/internal/testenv"
)

// routeRig is a real API server, and controllers that have only the chart's permissions.
type routeRig struct {
	t       *testing.T
	cluster *rest.Config
	api     client.Client
}

func output(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.NeedProgram(t, program), args...).Output()
	must(t, err)
	return strings.TrimSpace(string(out))
}

func newRouteRig(t *testing.T) *routeRig {
	cluster, api := startAPIServer(t)
	r := &routeRig{t: t, cluster: cluster, api: api}
	for _, name := range []string{"weir-system", "shop", "till"} {
		must(t, api.Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	rbac := output(t, "helm", "template", "../charts/weir", "-n", "weir-system", "--set", "image.registry=r.test", "--show-only", "templates/rbac.yaml")
	for document := range strings.SplitSeq(rbac, "\n---\n") {
		r.apply(document)
	}
	return r
}

func (r *routeRig) apply(document string) *unstructured.Unstructured {
	r.t.Helper()
	object := &unstructured.Unstructured{}
	must(r.t, yaml.Unmarshal([]byte(document), object))
	must(r.t, r.api.Apply(r.t.Context(), client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("test"), client.ForceOwnership))
	return object
}

// installCRDs takes them from the module, and returns once the API server has them in force.
func (r *routeRig) installCRDs(channel string) (crds []*unstructured.Unstructured) {
	module := output(r.t, "go", "list", "-m", "-f", "{{.Dir}}", "sigs.k8s.io/gateway-api")
	for _, kind := range []routes.Kind{routes.GRPC, routes.HTTP} {
		document, err := os.ReadFile(filepath.Join(module, "config/crd", channel, gatewayv1.GroupName+"_"+kind.Resource().Resource+".yaml"))
		must(r.t, err)
		crds = append(crds, r.apply(string(document)))
		await(r.t, "the "+channel+" CRD", func() bool {
			probe := &unstructured.Unstructured{}
			must(r.t, yaml.Unmarshal([]byte(routeDocument(kind, "shop", "probe", "{rules: [{sessionPersistence: {}}]}")), probe))
			err := r.api.Create(r.t.Context(), probe, client.DryRunAll)
			return err == nil && strings.Contains(fmt.Sprint(probe.Object["spec"]), "sessionPersistence") == (channel == "experimental")
		})
	}
	return crds
}

func routeDocument(kind routes.Kind, namespace, name, spec string) string {
	return fmt.Sprintf("{apiVersion: gateway.networking.k8s.io/v1, kind: %s, metadata: {namespace: %s, name: %s}, spec: %s}", kind, namespace, name, spec)
}

// route makes or changes a route in the namespace shop, whose parent is the Service of the same name.
func (r *routeRig) route(kind routes.Kind, name, rules string) *unstructured.Unstructured {
	r.t.Helper()
	return r.apply(routeDocument(kind, "shop", name, fmt.Sprintf(`{parentRefs: [{group: "", kind: Service, name: %s}], rules: %s}`, name, rules)))
}

// service makes one in the namespace shop, with no endpoints, and returns its address.
func (r *routeRig) service(name string) netip.AddrPort {
	r.t.Helper()
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}}}
	must(r.t, r.api.Create(r.t.Context(), service))
	return netip.AddrPortFrom(netip.MustParseAddr(service.Spec.ClusterIP), 80)
}

func (r *routeRig) status(route *unstructured.Unstructured) []gatewayv1.RouteParentStatus {
	r.t.Helper()
	must(r.t, r.api.Get(r.t.Context(), client.ObjectKeyFromObject(route), route))
	var typed struct {
		Status gatewayv1.RouteStatus `json:"status"`
	}
	must(r.t, runtime.DefaultUnstructuredConverter.FromUnstructured(route.Object, &typed))
	return typed.Status.Parents
}

// awaitStatus waits for the conditions of the route's generation, written like
// "web: Accepted=True/Accepted ResolvedRefs=False/BackendNotFound".
func (r *routeRig) awaitStatus(route *unstructured.Unstructured, want string) {
	r.t.Helper()
	awaitText(r.t, want, func() string {
		var words []string
		for _, parent := range r.status(route) {
			words = append(words, string(parent.ParentRef.Name)+":")
			for _, c := range parent.Conditions {
				if parent.ControllerName == "weirmesh.io/controller" && c.ObservedGeneration == route.GetGeneration() {
					words = append(words, fmt.Sprintf("%s=%s/%s", c.Type, c.Status, c.Reason))
				}
			}
		}
		return strings.Join(words, " ")
	})
}

func awaitText(t *testing.T, want string, get func() string) {
	t.Helper()
	var got string
	if err := wait.PollUntilContextTimeout(t.Context(), 20*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		got = get()
		return got == want, nil
	}); err != nil {
		t.Fatalf("got %q, want %q", got, want)
	}
}

// routeReplica is a controller with only what routes need. It takes a namespace for a token.
type routeReplica struct {
	discovery.Signer
	election     *leader.Election
	statusWrites atomic.Int32
	address      string
	trustFile    string
	loaded       chan struct{}
}

func (*routeReplica) Roots() ([][]byte, <-chan struct{}) { return nil, nil }

// start runs a replica until the test ends. before sees each of its requests to the API server.
func (r *routeRig) start(before func(*http.Request)) *routeReplica {
	t := r.t
	replica := &routeReplica{trustFile: filepath.Join(t.TempDir(), "trust"), loaded: make(chan struct{})}
	cluster := rest.CopyConfig(r.cluster)
	cluster.Impersonate.UserName = "system:serviceaccount:weir-system:weir-controller"
	cluster.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			before(request)
			if strings.HasSuffix(request.URL.Path, "/status") {
				replica.statusWrites.Add(1)
			}
			return next.RoundTrip(request)
		})
	})
	m, err := manager.New(cluster, manager.Options{
		Scheme: r.api.Scheme(), Cache: cacheOptions("weir-system"),
		Metrics: metricsserver.Options{BindAddress: "0"}, Controller: config.Controller{SkipNameValidation: new(true)},
	})
	must(t, err)
	replica.election, err = leader.Join(m, "weir-system")
	must(t, err)
	addresses := catalog.New(catalog.Config{})
	objects := watcher.New(m, addresses, spiffeid.RequireTrustDomainFromString("example.test"))

	certPEM, keyPEM, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, errors.Join(err, os.WriteFile(replica.trustFile, certPEM, 0o600)))
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	replica.address = listener.Addr().String()
	server := discovery.NewServer(discovery.Config{
		Catalog: addresses, Signer: replica, Log: slog.New(slog.DiscardHandler),
		Authenticate: func(_ context.Context, token string) (catalog.Caller, error) {
			return catalog.Caller{Pod: types.NamespacedName{Namespace: token, Name: "pod"}, UID: token}, nil
		},
	}, prometheus.NewRegistry())
	must(t, errors.Join(routes.KeepStatus(m, replica.election, objects), m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		if err := objects.Start(ctx); err != nil {
			return err
		}
		close(replica.loaded)
		return server.Serve(ctx, listener, func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return &pair, nil })
	}))))
	var running sync.WaitGroup
	running.Go(func() {
		if err := m.Start(t.Context()); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
	return replica
}

// subscriber is a sidecar's client that follows one address.
type subscriber struct {
	first, last atomic.Pointer[endpoints.Service]
}

func (r *routeRig) subscribe(to *routeReplica, namespace string, addr netip.AddrPort) *subscriber {
	s, tokenFile := &subscriber{}, filepath.Join(r.t.TempDir(), "token")
	must(r.t, os.WriteFile(tokenFile, []byte(namespace), 0o600))
	sidecar := controller.NewClient(controller.Config{
		Address: to.address, TrustFile: to.trustFile, TokenFile: tokenFile, Log: slog.New(slog.DiscardHandler),
		OnUpdate: func(u endpoints.Update) {
			s.first.CompareAndSwap(nil, u.Service)
			s.last.Store(u.Service)
		},
	})
	sidecar.Subscribe(addr)
	var running sync.WaitGroup
	running.Go(func() { sidecar.Run(r.t.Context()) })
	r.t.Cleanup(running.Wait)
	return s
}

// awaitRules waits for rules written like "/a>web,500 /b>web+retry".
func (r *routeRig) awaitRules(s *subscriber, want string) {
	r.t.Helper()
	awaitText(r.t, want, func() string { return describeRules(s.last.Load()) })
}

func describeRules(service *endpoints.Service) string {
	if service == nil {
		return "no service"
	} else if service.Routes == nil {
		return "no routes"
	}
	var rules []string
	for _, rule := range service.Routes.Rules {
		var text string
		for _, m := range rule.Matches {
			text += m.Path.Value + m.GRPCService.Value
		}
		var to []string
		for _, b := range rule.Backends {
			if b.Service.Name == "" {
				b.Service.Name = "500"
			}
			to = append(to, b.Service.Name)
		}
		text += ">" + strings.Join(to, ",")
		if rule.Retry != nil {
			text += "+retry"
		}
		rules = append(rules, text)
	}
	return strings.Join(rules, " ")
}
