package policy

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
)

// recheckDelay follows any write to a policy. Replicas whose caches or releases
// differ undo each other's status, and this keeps them from doing it flat out.
const recheckDelay = time.Second

type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]

func namespaceOf(object client.Object) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Name: object.GetNamespace()}}
}

// ItsNamespaceSoon asks for an object's namespace to be reconciled, once for
// all the events of a second.
func ItsNamespaceSoon() handler.EventHandler {
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { q.AddAfter(namespaceOf(e.Object), recheckDelay) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) {
			q.AddAfter(namespaceOf(e.ObjectNew), recheckDelay)
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { q.AddAfter(namespaceOf(e.Object), recheckDelay) },
	}
}

// KeepStatus has the manager keep the status of every ServicePolicy. The unit
// of work is a namespace, since a policy's status depends on its neighbours.
func KeepStatus(m manager.Manager) error {
	now := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{namespaceOf(object)}
	})
	return builder.ControllerManagedBy(m).Named("servicepolicy").
		Watches(&v1alpha1.ServicePolicy{}, now, builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.ServicePolicy{}, ItsNamespaceSoon()).
		Watches(&corev1.Service{}, now).
		Complete(reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, syncStatus(ctx, m.GetClient(), r.Name)
		}))
}

func syncStatus(ctx context.Context, api client.Client, namespace string) error {
	var list v1alpha1.ServicePolicyList
	if err := api.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return err
	}
	policies := make([]*Policy, len(list.Items))
	for i := range list.Items {
		policies[i] = New(&list.Items[i])
	}
	services, err := targetedServices(ctx, api, policies)
	if err != nil {
		return err
	}
	var errs []error
	for i, p := range policies {
		if v := judge(p, policies, services); !v.record(&list.Items[i]) {
			continue
		}
		// Whatever write got in first brings us back here.
		if err := api.Status().Update(ctx, &list.Items[i]); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			errs = append(errs, fmt.Errorf("write the status of the ServicePolicy %s: %w", p.Name, err))
		}
	}
	return errors.Join(errs...)
}

func targetedServices(ctx context.Context, api client.Reader, policies []*Policy) (map[types.NamespacedName]*backends.Service, error) {
	services := map[types.NamespacedName]*backends.Service{}
	for _, p := range policies {
		for _, target := range p.Targets {
			var service corev1.Service
			if err := api.Get(ctx, target.Service, &service); err == nil {
				services[target.Service] = backends.NewService(&service)
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return services, nil
}
