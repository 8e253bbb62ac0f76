// Package leader elects the replica that writes policies' status and each
// namespace's copy of the roots.
//
// controller-runtime's own election ends the process when its lease is lost, as
// in any outage of the API server, and sidecars could open no other stream until
// that was over. Here a replica that loses the lease serves on and stands again.
// Terms may overlap briefly, which is safe because every write is conditional on
// the version that was read.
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

	mu   sync.Mutex
	term context.Context // the latest, which ends with the lease
	won  []chan event.GenericEvent
}

// Join has the replica stand for as long as the manager runs.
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
	e := &Election{cache: m.GetClient()}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: mesh.Controller,
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: namespace, Name: mesh.Controller}, Labels: writes.ManagedBy(), Client: leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: pod + "_" + rand.Text()},
		},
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

// begin runs on a goroutine of its own, so its term may be over already.
func (e *Election) begin(term context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if term.Err() != nil {
		return
	}
	e.term = term
	for _, won := range e.won {
		select {
		case won <- event.GenericEvent{Object: &corev1.Namespace{}}:
		default: // it has yet to hear of the last term, which comes to the same
		}
	}
}

func (e *Election) leading() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.term != nil && e.term.Err() == nil
}

// Complete builds a controller whose requests are named for namespaces. It calls
// sync only while the replica leads, and for every namespace when a term begins.
func (e *Election) Complete(b *builder.Builder, sync func(ctx context.Context, namespace string) error) error {
	won := make(chan event.GenericEvent, 1)
	e.mu.Lock()
	e.won = append(e.won, won)
	e.mu.Unlock()
	return b.WatchesRawSource(source.Channel(won, e.EveryNamespace())).
		Complete(reconcile.Func(func(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
			if !e.leading() {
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
