package watcher

import (
	"context"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/routes"
)

// watchRoutes follows the routes of one kind whenever the cluster has their CRD. It
// returns once they are loaded, or the CRD is known to be absent. Only the CRD can say
// that there are none: an error, even a 404, leaves the routes as they were.
func (w *Watcher) watchRoutes(ctx context.Context, kind routes.Kind) error {
	api, err := dynamic.NewForConfigAndClient(w.cluster.GetConfig(), w.cluster.GetHTTPClient())
	if err != nil {
		return err
	}
	resource := kind.Resource()
	crd, err := watchCRD(ctx, api, resource)
	if err != nil {
		return err
	}

	s := newSink(func(object *unstructured.Unstructured) *routes.Route { return routes.New(kind, object) },
		func(name types.NamespacedName, route *routes.Route) { w.setRoute(kind, name, route) })
	go crd.duringEachState(ctx, func(ctx context.Context, served bool) {
		log.FromContext(ctx).Info("looked for Gateway API's CRD", "kind", kind, "served", served)
		if served {
			s.run(ctx, neverResumed(listWatch(api.Resource(resource), fields.Everything())), emptyObject(resource, string(kind)))
		} else {
			_ = s.Replace(nil, "") // which never fails
		}
	})
	return await(ctx, s.firstList)
}

func emptyObject(resource schema.GroupVersionResource, kind string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(resource.GroupVersion().WithKind(kind))
	return object
}

func listWatch(api dynamic.ResourceInterface, selector fields.Selector) *toolscache.ListWatch {
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			options.FieldSelector = selector.String()
			return api.List(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.FieldSelector = selector.String()
			return api.Watch(ctx, options)
		},
	}
}

// neverResumed has a reflector list again whenever its watch ends. A new schema, as with the
// other channel's CRD, changes how stored objects read, and the API server's only sign
// of having taken it up is that it ends the watches.
//
// A watch also ends by itself after 5 to 10 minutes. An edit at that moment arrives a second or two late.
func neverResumed(from *toolscache.ListWatch) *toolscache.ListWatch {
	var justListed atomic.Bool
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			justListed.Store(true)
			return from.ListWithContext(ctx, options)
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			if first := justListed.Swap(false); !first && !ptr.Deref(options.SendInitialEvents, false) {
				return nil, apierrors.NewResourceExpired("the schema may have changed")
			}
			return from.WatchWithContext(ctx, options)
		},
	}
}

func (w *Watcher) setRoute(kind routes.Kind, name types.NamespacedName, route *routes.Route) {
	if matters := w.catalog.SetRoute(kind, name, route); !matters {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, handle := range w.routeHandlers {
		handle(name.Namespace)
	}
}

// RouteReports is [catalog.Catalog.RouteReports], but waits until routes and Services have been loaded.
func (w *Watcher) RouteReports(ctx context.Context, namespace string) ([]routes.Report, error) {
	if err := await(ctx, w.loaded); err != nil {
		return nil, err
	}
	return w.catalog.RouteReports(namespace), nil
}

// RouteChanges has a controller of [leader.Election.Complete] sync a namespace
// when a route changes there, or a Service that one of them names.
func (w *Watcher) RouteChanges() source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		w.mu.Lock()
		defer w.mu.Unlock()
		request := func(namespace string) { queue.Add(leader.Request(namespace)) }
		w.routeHandlers = append(w.routeHandlers, request)
		w.serviceHandlers = append(w.serviceHandlers, func(name types.NamespacedName) {
			for _, namespace := range w.catalog.NamespacesNaming(name) {
				request(namespace)
			}
		})
		return nil
	})
}
