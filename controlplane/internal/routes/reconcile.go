package routes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/weirmesh/weir/controlplane/internal/leader"
	"github.com/weirmesh/weir/controlplane/internal/writes"
	"github.com/weirmesh/weir/internal/mesh"
)

// Reports is what the status needs of the package watcher, which imports this one.
type Reports interface {
	RouteReports(ctx context.Context, namespace string) ([]Report, error)
	RouteChanges() source.Source
}

// KeepStatus has the leader keep Weir's entries in the status of every route. The unit
// of work is a namespace, since a route's status depends on its neighbours.
func KeepStatus(m manager.Manager, election *leader.Election, from Reports) error {
	api, err := dynamic.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient())
	if err != nil {
		return err
	}
	b := builder.ControllerManagedBy(m).Named("route").WatchesRawSource(from.RouteChanges())
	return election.Complete(b, func(ctx context.Context, namespace string) error {
		reports, err := from.RouteReports(ctx, namespace)
		for _, report := range reports {
			if failed := report.write(ctx, api); client.IgnoreNotFound(failed) != nil && !writes.LostRace(failed) {
				err = errors.Join(err, fmt.Errorf("write the status of the %s: %w", report.route, failed))
			}
		}
		return err
	})
}

// write is conditional on the version that was read, since the list is replaced whole.
func (r Report) write(ctx context.Context, api dynamic.Interface) error {
	entries, changed, err := r.entries()
	if err != nil || !changed {
		return err
	}
	patch, err := json.Marshal(map[string]map[string]any{"metadata": {"resourceVersion": r.route.resourceVersion}, "status": {"parents": entries}})
	if err != nil {
		return err
	}
	_, err = api.Resource(r.route.Kind.Resource()).Namespace(r.route.Name.Namespace).
		Patch(ctx, r.route.Name.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: mesh.Controller}, "status")
	return err
}
