package lockdown

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
)

// Objects are those of the cluster that new policies must fit in with.
type Objects struct {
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

func (o *Owner) party() edges.Party {
	return edges.Party{Namespace: o.Metadata.Namespace, Kind: o.Kind, Name: o.Metadata.Name}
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

// ReadObjects reads those of a namespace, or of all.
func ReadObjects(ctx context.Context, client *cluster.Client, namespace string) (*Objects, error) {
	policies, err := cluster.List[v1alpha1.InboundPolicy](ctx, client, cluster.InboundPolicies, namespace, "")
	if err != nil {
		return nil, fmt.Errorf("read the InboundPolicies that new ones would combine with: %w", err)
	}
	// Whoever writes a namespace's policies may have no rights in Weir's.
	chart, err := client.Settings(ctx)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	o := &Objects{Policies: policies, ChartStrict: chart.Strict}
	for kind, resource := range map[string]cluster.Resource{"Deployment": cluster.Deployments, "StatefulSet": cluster.StatefulSets, "DaemonSet": cluster.DaemonSets} {
		owners, err := cluster.List[Owner](ctx, client, resource, namespace, "")
		if err != nil {
			return nil, fmt.Errorf("read the selectors of %s: %w", resource, err)
		}
		for _, owner := range owners {
			owner.Kind = kind // a list's items have none
			o.Owners = append(o.Owners, owner)
		}
	}
	// The inventory does without Services, and policies cannot.
	if _, err := cluster.List[struct{}](ctx, client, cluster.Services, namespace, ""); err != nil {
		return nil, fmt.Errorf("read which workloads share a Service: %w", err)
	}
	for _, resource := range []cluster.Resource{cluster.HTTPRoutes, cluster.GRPCRoutes} {
		routes, all, err := cluster.ListWidest[Route](ctx, client, resource, namespace)
		if err != nil && !apierrors.IsNotFound(err) { // the Gateway API is optional
			return nil, err
		}
		o.Routes, o.MoreRoutes = append(o.Routes, routes...), o.MoreRoutes || err == nil && !all
	}
	return o, nil
}
