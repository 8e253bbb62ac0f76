// Package writes holds what the controller's reconcilers share. Each of their
// writes is conditional on the version that was read, so replicas that race agree.
package writes

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/internal/mesh"
)

// ManagedBy marks the objects that the controller makes.
func ManagedBy() map[string]string {
	return map[string]string{"app.kubernetes.io/managed-by": mesh.Controller}
}

// LostRace reports whether someone else wrote first. Their write is on its way
// to the cache, and will start another reconcile.
func LostRace(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// Status writes an object's status, unless the object has changed or gone.
func Status(ctx context.Context, api client.StatusClient, object client.Object) error {
	if err := api.Status().Update(ctx, object); client.IgnoreNotFound(err) != nil && !LostRace(err) {
		return fmt.Errorf("write the status of %s: %w", client.ObjectKeyFromObject(object), err)
	}
	return nil
}

// RetryWithin lowers the default backoff's ceiling of 17 minutes, for a reconciler that pods wait for.
func RetryWithin(ceiling time.Duration) controller.Options {
	return controller.Options{RateLimiter: workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](50*time.Millisecond, ceiling)}
}

// Again answers any event with the one request of a reconciler that has a single job.
func Again() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []reconcile.Request { return []reconcile.Request{{}} })
}

// AtStart makes that request, for a reconciler whose object may not exist yet.
func AtStart() source.Source {
	return source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		queue.Add(reconcile.Request{})
		return nil
	})
}
