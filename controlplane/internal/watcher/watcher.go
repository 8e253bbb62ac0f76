// Package watcher keeps the catalog up to date from the API server.
//
// Its reflectors write straight to the catalog, which is the only cache of Pods,
// Services, EndpointSlices and Nodes: a Pod with nothing in it takes more memory than
// all that the catalog keeps of one. So reconcilers get pods and Services from here,
// and not from the manager's client.
package watcher

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/cluster"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/catalog"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/routes"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// Watcher is safe for concurrent use.
type Watcher struct {
	cluster cluster.Cluster
	catalog *catalog.Catalog
	domain  spiffeid.TrustDomain
	loaded  chan struct{}

	mu              sync.Mutex
	podHandlers     []func(types.NamespacedName, *backends.Pod)
	serviceHandlers []func(types.NamespacedName)
	routeHandlers   []func(namespace string)
}

// New returns a watcher that does no I/O until [Watcher.Start]. It gives meshed
// pods identities in domain.
func New(from cluster.Cluster, to *catalog.Catalog, domain spiffeid.TrustDomain) *Watcher {
	return &Watcher{cluster: from, catalog: to, domain: domain, loaded: make(chan struct{})}
}

// Start watches until ctx ends, with no work queue in between to delay a push. It
// returns once the catalog holds every object that was first listed. Call it once.
func (w *Watcher) Start(ctx context.Context) error {
	c := w.catalog
	// The ranges come first, since each change of them has every slice checked again.
	nodesErr := watchKind(ctx, w.cluster, &corev1.Node{}, backends.NewNode,
		func(name types.NamespacedName, node *backends.Node) { c.SetNode(name.Name, node) })
	rangesErr := watchKind(ctx, w.cluster, &networkingv1.ServiceCIDR{},
		func(r *networkingv1.ServiceCIDR) []netip.Prefix { return backends.ParsePrefixes(r.Spec.CIDRs) },
		func(name types.NamespacedName, ranges []netip.Prefix) { c.SetServiceRanges(name.Name, ranges) })
	if meta.IsNoMatchError(rangesErr) { // Kubernetes 1.33 can have them turned off
		rangesErr = nil
	}
	err := errors.Join(nodesErr, rangesErr,
		watchKind(ctx, w.cluster, &corev1.Service{}, reduceService, w.setService),
		watchKind(ctx, w.cluster, &corev1.Pod{}, backends.PodReducer(w.domain), w.setPod),
		watchKind(ctx, w.cluster, &discoveryv1.EndpointSlice{}, backends.NewSlice, c.SetSlice),
		watchKind(ctx, w.cluster, &v1alpha1.ServicePolicy{}, policy.New, c.SetPolicy),
		watchKind(ctx, w.cluster, &v1alpha1.InboundPolicy{}, inboundpolicy.New, c.SetInboundPolicy),
		w.watchRoutes(ctx, routes.HTTP),
		w.watchRoutes(ctx, routes.GRPC),
	)
	if err == nil {
		close(w.loaded)
	}
	return err
}

// watchKind is [runReflector] for all of a cluster's objects of one kind.
func watchKind[O client.Object, V any](ctx context.Context, c cluster.Cluster, kind O, reduce func(O) V, set func(types.NamespacedName, V)) error {
	gvk, err := apiutil.GVKForObject(kind, c.GetScheme())
	if err != nil {
		return err
	}
	mapping, err := c.GetRESTMapper().RESTMapping(gvk.GroupKind(), gvk.Version)
	if err != nil {
		return fmt.Errorf("watch the kind %s: %w", gvk.Kind, err)
	}
	api, err := apiutil.RESTClientForGVK(gvk, false, false, c.GetConfig(), serializer.NewCodecFactory(c.GetScheme()), c.GetHTTPClient())
	if err != nil {
		return err
	}
	all := toolscache.NewListWatchFromClient(api, mapping.Resource.Resource, metav1.NamespaceAll, fields.Everything())
	return runReflector(ctx, all, kind, reduce, set)
}

// service is zero for one that has been deleted.
type service struct {
	info         *backends.ServiceInfo
	externalName bool
}

func reduceService(from *corev1.Service) service {
	return service{info: backends.NewServiceInfo(from), externalName: from.Spec.Type == corev1.ServiceTypeExternalName}
}

func (w *Watcher) setService(name types.NamespacedName, next service) {
	w.catalog.SetExternalName(name, next.externalName)
	w.catalog.SetService(name, next.info)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, handle := range w.serviceHandlers {
		handle(name)
	}
}

// Service is [catalog.Catalog.Service], but waits until Services have been loaded.
func (w *Watcher) Service(ctx context.Context, name types.NamespacedName) (*backends.ServiceInfo, error) {
	if err := await(ctx, w.loaded); err != nil {
		return nil, err
	}
	return w.catalog.Service(name), nil
}

// ServiceChanges has a controller of [leader.Election.Complete] sync a namespace
// when a Service changes there.
func (w *Watcher) ServiceChanges() source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.serviceHandlers = append(w.serviceHandlers, func(name types.NamespacedName) { queue.Add(leader.Request(name.Namespace)) })
		return nil
	})
}

func (w *Watcher) setPod(name types.NamespacedName, pod *backends.Pod) {
	w.catalog.SetPod(name, pod)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, handle := range w.podHandlers {
		handle(name, pod)
	}
}

// PodsIn returns the pods of a namespace. It waits until they have been loaded.
func (w *Watcher) PodsIn(ctx context.Context, namespace string) ([]*backends.Pod, error) {
	if err := await(ctx, w.loaded); err != nil {
		return nil, err
	}
	return w.catalog.PodsIn(namespace), nil
}

// PodChanges has a controller of [leader.Election.Complete] sync a namespace, after
// a delay, when a pod that matters changes there. A pod that has gone is nil.
func (w *Watcher) PodChanges(delay time.Duration, matters func(*backends.Pod) bool) source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.podHandlers = append(w.podHandlers, func(name types.NamespacedName, pod *backends.Pod) {
			if matters(pod) {
				queue.AddAfter(leader.Request(name.Namespace), delay)
			}
		})
		return nil
	})
}
