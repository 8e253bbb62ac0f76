package edges

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/debugapi"
	"github.com/weirmesh/weir/internal/mesh"
)

// Evidence is what the sidecars of a namespace have seen, or those of all if it is empty.
type Evidence struct {
	Namespace string
	Sidecars  []Sidecar
	Inventory *Inventory
	// Forbidden has the resources that the user may not list in the whole cluster, for want of which parties may lack names.
	Forbidden []string
}

// Sidecar is one pod's answer, or why there is none.
type Sidecar struct {
	Pod   *corev1.Pod
	Edges debugapi.Edges
	Err   error
}

var errOldSidecar = errors.New("its sidecar is of a release that keeps no edges: replace the pod")

// Read fails only if it can learn nothing.
func Read(ctx context.Context, client *cluster.Client, namespace string) (*Evidence, error) {
	pods, err := cluster.List[corev1.Pod](ctx, client, cluster.Pods, namespace, "")
	if err != nil {
		return nil, err
	}
	e := &Evidence{Namespace: namespace, Sidecars: readSidecars(ctx, client, slices.DeleteFunc(slices.Clone(pods), lacksSidecar))}
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case len(e.Sidecars) == 0:
		return nil, fmt.Errorf("found no running pod with a sidecar in namespace %s: see -n and -A", cmp.Or(namespace, "*"))
	case !slices.ContainsFunc(e.Sidecars, func(s Sidecar) bool { return !apierrors.IsForbidden(s.Err) }):
		return nil, fmt.Errorf("no sidecar could be read: %w", e.Sidecars[0].Err)
	}
	return e, e.readInventory(ctx, client)
}

// lacksSidecar keeps a pod whose init containers are still running, and one that is being deleted: both may have traffic.
func lacksSidecar(pod corev1.Pod) bool {
	return cluster.Sidecar(&pod) == nil || pod.Status.Phase != corev1.PodRunning &&
		!slices.ContainsFunc(pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool {
			return c.Name == mesh.ProxyContainer && c.State.Running != nil
		})
}

func readSidecars(ctx context.Context, client *cluster.Client, pods []corev1.Pod) []Sidecar {
	sidecars := make([]Sidecar, len(pods))
	errs := cluster.ReadEach(ctx, client, pods, debugapi.EdgesPath, func(i int, seen *debugapi.Edges) { sidecars[i].Edges = *seen })
	for i, err := range errs {
		if answer, ok := errors.AsType[*cluster.StatusError](err); ok && answer.Status == http.StatusNotFound {
			err = errOldSidecar
		} else if err != nil && pods[i].DeletionTimestamp != nil {
			err = fmt.Errorf("it is being deleted, so try again when it has gone: %w", err)
		}
		sidecars[i].Pod, sidecars[i].Err = &pods[i], err
	}
	return sidecars
}

// readInventory comes after the sidecars, so that it has every pod that they name and that still exists.
func (e *Evidence) readInventory(ctx context.Context, client *cluster.Client) error {
	pods, allPods, podsErr := cluster.ListWidest[corev1.Pod](ctx, client, cluster.Pods, e.Namespace)
	services, allServices, servicesErr := cluster.ListWidest[corev1.Service](ctx, client, cluster.Services, e.Namespace)
	nodes, allNodes, nodesErr := cluster.ListWidest[corev1.Node](ctx, client, cluster.Nodes, "")
	for resource, all := range map[cluster.Resource]bool{cluster.Pods: allPods, cluster.Services: allServices, cluster.Nodes: allNodes} {
		if !all {
			e.Forbidden = append(e.Forbidden, resource.String())
		}
	}
	slices.Sort(e.Forbidden)
	e.Inventory = NewInventory(pods, allPods, nodes, services)
	return errors.Join(podsErr, servicesErr, nodesErr)
}
