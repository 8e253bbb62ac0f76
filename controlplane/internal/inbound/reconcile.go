package inbound

import (
	"context"
	"errors"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/writes"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// podDelay gathers the events of a namespace's pods, which come in bursts and
// each cost a pass over all of them.
const podDelay = time.Second

// Pods is what the status needs of the package watcher, which imports this one.
type Pods interface {
	PodsIn(ctx context.Context, namespace string) ([]*backends.Pod, error)
	PodChanges(delay time.Duration, matters func(*backends.Pod) bool) source.Source
}

// KeepStatus has the leader keep the status of every InboundPolicy. The unit
// of work is a namespace, since a policy's status depends on its neighbours.
func KeepStatus(m manager.Manager, election *leader.Election, pods Pods) error {
	b := builder.ControllerManagedBy(m).Named("inboundpolicy").
		Watches(&v1alpha1.InboundPolicy{}, leader.ItsNamespace()).
		WatchesRawSource(pods.PodChanges(podDelay, func(*backends.Pod) bool { return true }))
	return election.Complete(b, func(ctx context.Context, namespace string) error {
		return syncStatus(ctx, m.GetClient(), pods, namespace)
	})
}

func syncStatus(ctx context.Context, api client.Client, cluster Pods, namespace string) error {
	var list v1alpha1.InboundPolicyList
	if err := api.List(ctx, &list, client.InNamespace(namespace)); err != nil || len(list.Items) == 0 {
		return err
	}
	pods, err := cluster.PodsIn(ctx, namespace)
	if err != nil {
		return err
	}
	policies := make([]*inboundpolicy.Policy, len(list.Items))
	for i := range list.Items {
		policies[i] = inboundpolicy.New(&list.Items[i])
	}
	findings := evaluate(policies, pods)
	var errs []error
	for i, p := range policies {
		changed := findings[p].record(p, &list.Items[i])
		if changed {
			errs = append(errs, writes.Status(ctx, api, &list.Items[i]))
		}
	}
	return errors.Join(errs...)
}
