// Package leader elects the replica that writes the Secrets, policies' status and
// each namespace's copy of the roots. A replica is a candidate whether or not it is ready.
//
// controller-runtime's own election ends the process when its lease is lost, as
// in any outage of the API server, and sidecars could open no other stream until
// that was over. Here a replica that loses the lease serves on and is a candidate again.
// A leader takes up to 12 s to find that it has lost the lease, which is safe
// because every write is conditional on the version that was read.
//
// Another replica leads within 5 s of a leader's stopping, and about 20 s after it dies.
package leader

import (
	"context"
	"crypto/rand"
	"os"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/internal/writes"
	"github.com/weirmesh/weir/internal/mesh"
)

// The timing of Kubernetes' own components.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Election is one replica's part in the election.
type Election struct {
	cache client.Reader
	lock  resourcelock.LeaseLock // copied for each use, since it remembers the Lease

	mu         sync.Mutex
	leadership context.Context // the latest, which ends with the lease
	won        []chan event.GenericEvent
}

// Join makes the replica a candidate for as long as the manager runs.
func Join(m manager.Manager, namespace string) (*Election, error) {
	pod, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	config := rest.CopyConfig(m.GetConfig())
	config.Timeout = renewDeadline / 2 // one request that hangs must not cost the lease
	leases, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	lock := resourcelock.LeaseLock{
		LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: mesh.Controller}, Labels: writes.ManagedBy(), Client: leases,
		LockConfig: resourcelock.ResourceLockConfig{Identity: pod + "_" + rand.Text()},
	}
	e := &Election{cache: m.GetClient(), lock: lock}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: mesh.Controller, Lock: &lock,
		LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod,
		ReleaseOnCancel: true,
		Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: e.begin, OnStoppedLeading: func() {}},
	})
	if err != nil {
		return nil, err
	}
	return e, m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		for ctx.Err() == nil {
			elector.Run(ctx)
		}
		return nil
	}))
}

// begin runs on a goroutine of its own, so the leadership may be over already.
func (e *Election) begin(leadership context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if leadership.Err() != nil {
		return
	}
	e.leadership = leadership
	for _, won := range e.won {
		select {
		case won <- event.GenericEvent{Object: &corev1.Namespace{}}:
		default: // it has yet to hear of the last win, which comes to the same
		}
	}
}

// Leading reports whether the replica holds the Lease, as far as it knows.
func (e *Election) Leading() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.leadership != nil && e.leadership.Err() == nil
}

// TakeOver makes the replica the holder of the Lease, whoever has it. The replica
// leads from its next look at the Lease, which is within 5 s.
func (e *Election) TakeOver(ctx context.Context) error {
	lock := e.lock
	held, _, err := lock.Get(ctx)
	if err != nil || held.HolderIdentity == lock.Identity() {
		return client.IgnoreNotFound(err) // the election makes a Lease that is missing
	}
	log.FromContext(ctx).Info("taking the Lease over", "from", held.HolderIdentity)
	now := metav1.Now()
	return lock.Update(ctx, resourcelock.LeaderElectionRecord{
		HolderIdentity: lock.Identity(), LeaseDurationSeconds: int(leaseDuration.Seconds()),
		AcquireTime: now, RenewTime: now, LeaderTransitions: held.LeaderTransitions + 1,
	})
}

// Elected gives a controller an event whenever the replica starts to lead. Call
// it before the manager runs.
func (e *Election) Elected(h handler.EventHandler) source.Source {
	won := make(chan event.GenericEvent, 1)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.won = append(e.won, won)
	return source.Channel(won, h)
}

// Complete builds a controller whose requests are named for namespaces. It calls
// sync only while the replica leads, and for every namespace when it is elected.
func (e *Election) Complete(b *builder.Builder, sync func(ctx context.Context, namespace string) error) error {
	return b.WatchesRawSource(e.Elected(e.EveryNamespace())).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if !e.Leading() {
				return reconcile.Result{}, nil
			}
			return reconcile.Result{}, sync(ctx, request.Name)
		}))
}

// EveryNamespace answers any event with a request for each namespace.
func (e *Election) EveryNamespace() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(ctx context.Context, _ client.Object) []reconcile.Request {
		var namespaces corev1.NamespaceList
		if err := e.cache.List(ctx, &namespaces); err != nil {
			log.FromContext(ctx).Error(err, "could not list the namespaces")
		}
		requests := make([]reconcile.Request, len(namespaces.Items))
		for i := range namespaces.Items {
			requests[i] = Request(namespaces.Items[i].Name)
		}
		return requests
	})
}

// ItsNamespace answers an event with a request for its object's namespace.
func ItsNamespace() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		return []reconcile.Request{Request(object.GetNamespace())}
	})
}

// Request asks a controller of [Election.Complete] to sync a namespace.
func Request(namespace string) reconcile.Request {
	return reconcile.Request{NamespacedName: types.NamespacedName{Name: namespace}}
}
