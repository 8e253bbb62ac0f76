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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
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

var errNoRoute = errors.New("its sidecar is of a release that keeps no edges: replace the pod")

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
			err = errNoRoute
		} else if err != nil && pods[i].DeletionTimestamp != nil {
			err = fmt.Errorf("it is being deleted, so try again when it has gone: %w", err)
		}
		sidecars[i].Pod, sidecars[i].Err = &pods[i], err
	}
	return sidecars
}

// readInventory comes after the sidecars, so that it has every pod that they name and that still exists.
func (e *Evidence) readInventory(ctx context.Context, client *cluster.Client) error {
	pods, allPods, podsErr := listWidest[corev1.Pod](ctx, client, cluster.Pods, e.Namespace)
	services, allServices, servicesErr := listWidest[corev1.Service](ctx, client, cluster.Services, e.Namespace)
	nodes, allNodes, nodesErr := listWidest[corev1.Node](ctx, client, cluster.Nodes, "")
	for resource, all := range map[cluster.Resource]bool{cluster.Pods: allPods, cluster.Services: allServices, cluster.Nodes: allNodes} {
		if !all {
			e.Forbidden = append(e.Forbidden, resource.String())
		}
	}
	slices.Sort(e.Forbidden)
	e.Inventory = NewInventory(pods, allPods, nodes, services)
	return errors.Join(podsErr, servicesErr, nodesErr)
}

// listWidest lists a resource in the whole cluster if the user may, else in the namespace, and else not at all.
func listWidest[T any](ctx context.Context, client *cluster.Client, r cluster.Resource, namespace string) (_ []T, all bool, _ error) {
	objects, err := cluster.List[T](ctx, client, r, "", "")
	all = err == nil
	if apierrors.IsForbidden(err) && namespace != "" {
		objects, err = cluster.List[T](ctx, client, r, namespace, "")
	}
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, false, fmt.Errorf("list %s: %w", r, err)
	}
	return objects, all, nil
}

// Setting is what new policies must fit in with.
type Setting struct {
	Owners   []Owner
	Policies []v1alpha1.InboundPolicy
	Routes   []Route
	// MoreRoutes says that the user may not list those of every namespace.
	MoreRoutes bool
	// ChartStrict is false if it is not known. That loosens nothing, since no policy is written as Permissive.
	ChartStrict bool
}

// Owner is a Deployment, a StatefulSet or a DaemonSet, whose selector cannot change.
type Owner struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Selector metav1.LabelSelector         `json:"selector"`
		Template metav1.PartialObjectMetadata `json:"template"`
	} `json:"spec"`
}

// Route is an HTTPRoute or a GRPCRoute.
type Route struct {
	Kind     string            `json:"kind"`
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Rules []struct {
			BackendRefs []struct {
				Group     string `json:"group"`
				Kind      string `json:"kind"`
				Namespace string `json:"namespace"`
				Name      string `json:"name"`
				Port      uint16 `json:"port"`
			} `json:"backendRefs"`
		} `json:"rules"`
	} `json:"spec"`
}

// ReadSetting reads that of a namespace, or of all.
func ReadSetting(ctx context.Context, client *cluster.Client, namespace string) (*Setting, error) {
	policies, err := cluster.List[v1alpha1.InboundPolicy](ctx, client, cluster.InboundPolicies, namespace, "")
	if err != nil {
		return nil, fmt.Errorf("read the InboundPolicies that new ones would combine with: %w", err)
	}
	// Whoever writes a namespace's policies may have no rights in Weir's.
	chart, err := client.Settings(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	s := &Setting{Policies: policies, ChartStrict: chart.Strict}
	for kind, resource := range map[string]cluster.Resource{"Deployment": cluster.Deployments, "StatefulSet": cluster.StatefulSets, "DaemonSet": cluster.DaemonSets} {
		owners, err := cluster.List[Owner](ctx, client, resource, namespace, "")
		if err != nil {
			return nil, fmt.Errorf("read the selectors of %s: %w", resource, err)
		}
		for _, owner := range owners {
			owner.Kind = kind // a list's items have none
			s.Owners = append(s.Owners, owner)
		}
	}
	// The inventory does without Services, and policies cannot.
	if _, err := cluster.List[struct{}](ctx, client, cluster.Services, namespace, ""); err != nil {
		return nil, fmt.Errorf("read which workloads share a Service: %w", err)
	}
	for _, resource := range []cluster.Resource{cluster.HTTPRoutes, cluster.GRPCRoutes} {
		routes, all, err := listWidest[Route](ctx, client, resource, namespace)
		if err != nil && !apierrors.IsNotFound(err) { // the Gateway API is optional
			return nil, err
		}
		s.Routes, s.MoreRoutes = append(s.Routes, routes...), s.MoreRoutes || err == nil && !all
	}
	return s, nil
}
