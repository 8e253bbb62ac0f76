package inbound

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/records"
)

// KeepStatus has the manager keep the status of every InboundPolicy. The unit
// of work is a namespace, since a policy's status depends on its neighbours.
func KeepStatus(m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named("inboundpolicy").
		Watches(&v1alpha1.InboundPolicy{}, policy.ItsNamespaceSoon()).
		Watches(&corev1.Pod{}, policy.ItsNamespaceSoon()).
		Complete(reconcile.Func(func(ctx context.Context, r reconcile.Request) (reconcile.Result, error) {
			return reconcile.Result{}, syncStatus(ctx, m.GetClient(), m.GetCache(), r.Name)
		}))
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
	policies := make([]*Policy, len(list.Items))
	for i := range list.Items {
		policies[i] = New(&list.Items[i])
	}
	verdicts := judge(policies, pods)
	var errs []error
	for i, p := range policies {
		if !verdicts[p].record(p, &list.Items[i]) {
			continue
		}
		// Whatever write got in first brings us back here.
		if err := api.Status().Update(ctx, &list.Items[i]); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
			errs = append(errs, fmt.Errorf("write the status of the InboundPolicy %s/%s: %w", namespace, p.name, err))
		}
	}
	return errors.Join(errs...)
}
