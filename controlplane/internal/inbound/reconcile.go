package inbound

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/records"
	"github.com/weirmesh/weir/controlplane/internal/writes"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// podDelay gathers the events of a namespace's pods, which come in bursts and
// each cost a pass over all of them.
const podDelay = time.Second

// KeepStatus has the leader keep the status of every InboundPolicy. The unit
// of work is a namespace, since a policy's status depends on its neighbours.
func KeepStatus(m manager.Manager, election *leader.Election) error {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	soon := func(pod client.Object, q queue) { q.AddAfter(leader.Request(pod.GetNamespace()), podDelay) }
	b := builder.ControllerManagedBy(m).Named("inboundpolicy").
		Watches(&v1alpha1.InboundPolicy{}, leader.ItsNamespace()).
		Watches(&corev1.Pod{}, handler.Funcs{
			CreateFunc: func(_ context.Context, e event.CreateEvent, q queue) { soon(e.Object, q) },
			UpdateFunc: func(_ context.Context, e event.UpdateEvent, q queue) { soon(e.ObjectNew, q) },
			DeleteFunc: func(_ context.Context, e event.DeleteEvent, q queue) { soon(e.Object, q) },
		})
	return election.Complete(b, func(ctx context.Context, namespace string) error {
		return syncStatus(ctx, m.GetClient(), m.GetCache(), namespace)
	})
}

func syncStatus(ctx context.Context, api client.Client, informers cache.Informers, namespace string) error {
	var list v1alpha1.InboundPolicyList
	if err := api.List(ctx, &list, client.InNamespace(namespace)); err != nil || len(list.Items) == 0 {
		return err
	}
	pods, err := records.PodsIn(ctx, informers, namespace)
	if err != nil {
		return err
	}
	policies := make([]*inboundpolicy.Policy, len(list.Items))
	for i := range list.Items {
		policies[i] = inboundpolicy.New(&list.Items[i])
	}
	findings := judge(policies, pods)
	var errs []error
	for i, p := range policies {
		if findings[p].record(p, &list.Items[i]) {
			errs = append(errs, writes.Status(ctx, api, &list.Items[i]))
		}
	}
	return errors.Join(errs...)
}
