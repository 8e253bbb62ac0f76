package policy

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/writes"
)

// Services is what the status needs of the package watcher, which imports this one.
type Services interface {
	Service(ctx context.Context, name types.NamespacedName) (*backends.ServiceInfo, error)
	ServiceChanges() source.Source
}

// KeepStatus has the leader keep the status of every ServicePolicy. The unit
// of work is a namespace, since a policy's status depends on its neighbours.
func KeepStatus(m manager.Manager, election *leader.Election, services Services) error {
	b := builder.ControllerManagedBy(m).Named("servicepolicy").
		Watches(&v1alpha1.ServicePolicy{}, leader.ItsNamespace()).
		WatchesRawSource(services.ServiceChanges())
	return election.Complete(b, func(ctx context.Context, namespace string) error {
		return syncStatus(ctx, m.GetClient(), services, namespace)
	})
}

func syncStatus(ctx context.Context, api client.Client, cluster Services, namespace string) error {
	var list v1alpha1.ServicePolicyList
	if err := api.List(ctx, &list, client.InNamespace(namespace)); err != nil {
		return err
	}
	policies := make([]*Policy, len(list.Items))
	for i := range list.Items {
		policies[i] = New(&list.Items[i])
	}
	services, err := targetedServices(ctx, cluster, policies)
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

func targetedServices(ctx context.Context, cluster Services, policies []*Policy) (map[types.NamespacedName]*backends.ServiceInfo, error) {
	services := map[types.NamespacedName]*backends.ServiceInfo{}
	for _, p := range policies {
		for _, target := range p.Targets {
			service, err := cluster.Service(ctx, target.Service)
			if err != nil {
				return nil, err
			}
			services[target.Service] = service
		}
	}
	return services, nil
}
