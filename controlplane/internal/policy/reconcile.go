package policy

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/writes"
)

// KeepStatus has the leader keep the status of every ServicePolicy. The unit
// of work is a namespace, since a policy's status depends on its neighbours.
func KeepStatus(m manager.Manager, election *leader.Election) error {
	b := builder.ControllerManagedBy(m).Named("servicepolicy").
		Watches(&v1alpha1.ServicePolicy{}, leader.ItsNamespace()).
		Watches(&corev1.Service{}, leader.ItsNamespace())
	return election.Complete(b, func(ctx context.Context, namespace string) error { return syncStatus(ctx, m.GetClient(), namespace) })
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
		v := evaluate(p, policies, services)
		changed := v.record(&list.Items[i])
		if changed {
			errs = append(errs, writes.Status(ctx, api, &list.Items[i]))
		}
	}
	return errors.Join(errs...)
}

func targetedServices(ctx context.Context, api client.Reader, policies []*Policy) (map[types.NamespacedName]*backends.ServiceInfo, error) {
	services := map[types.NamespacedName]*backends.ServiceInfo{}
	for _, p := range policies {
		for _, target := range p.Targets {
			var service corev1.Service
			if err := api.Get(ctx, target.Service, &service); err == nil {
				services[target.Service] = backends.NewServiceInfo(&service)
			} else if !apierrors.IsNotFound(err) {
				return nil, err
			}
		}
	}
	return services, nil
}
