package catalog

import (
	"context"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/controlplane/internal/backends"
	"github.com/weirmesh/weir/controlplane/internal/policy"
	"github.com/weirmesh/weir/controlplane/internal/records"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// Follow keeps the catalog up to date from informers, with no work queue in
// between to delay a push. It returns once the catalog holds every object that
// they first listed.
func (c *Catalog) Follow(ctx context.Context, informers cache.Informers) error {
	// The ranges come first, since each change of them revisits every slice.
	err := follow(ctx, informers, &corev1.Node{}, backends.NewNode,
		func(name types.NamespacedName, node *backends.Node) { c.SetNode(name.Name, node) })
	if err != nil {
		return fmt.Errorf("watch Nodes: %w", err)
	}
	err = follow(ctx, informers, &networkingv1.ServiceCIDR{},
		func(r *networkingv1.ServiceCIDR) []netip.Prefix { return backends.ParsePrefixes(r.Spec.CIDRs) },
		func(name types.NamespacedName, ranges []netip.Prefix) { c.SetServiceRanges(name.Name, ranges) })
	if err != nil && !meta.IsNoMatchError(err) { // Kubernetes 1.33 can have them turned off
		return fmt.Errorf("watch ServiceCIDRs: %w", err)
	}
	err = follow(ctx, informers, &corev1.Service{}, backends.NewService, c.SetService)
	if err != nil {
		return fmt.Errorf("watch Services: %w", err)
	}
	err = follow(ctx, informers, &corev1.Pod{}, func(r *records.Pod) *backends.Pod { return r.Value }, c.SetPod)
	if err != nil {
		return fmt.Errorf("watch Pods: %w", err)
	}
	err = follow(ctx, informers, &discoveryv1.EndpointSlice{}, func(r *records.Slice) *backends.Slice { return r.Value }, c.SetSlice)
	if err != nil {
		return fmt.Errorf("watch EndpointSlices: %w", err)
	}
	err = follow(ctx, informers, &v1alpha1.ServicePolicy{}, policy.New, c.SetPolicy)
	if err != nil {
		return fmt.Errorf("watch ServicePolicies: %w", err)
	}
	err = follow(ctx, informers, &v1alpha1.InboundPolicy{}, inboundpolicy.New, c.SetInboundPolicy)
	if err != nil {
		return fmt.Errorf("watch InboundPolicies: %w", err)
	}
	return nil
}

// follow calls set with the reduced form of each object of a kind, which the
// cache holds as an O, or with the zero value when the object is deleted.
func follow[O client.Object, V any](ctx context.Context, informers cache.Informers, kind client.Object, reduce func(O) V, set func(types.NamespacedName, V)) error {
	informer, err := informers.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	put := func(event any) {
		if object, ok := event.(O); ok {
			set(client.ObjectKeyFromObject(object), reduce(object))
		}
	}
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    put,
		UpdateFunc: func(_, event any) { put(event) },
		DeleteFunc: func(event any) {
			if name, err := toolscache.DeletionHandlingObjectToName(event); err == nil {
				var gone V
				set(name.AsNamespacedName(), gone)
			}
		},
	})
	if err != nil {
		return err
	}
	if !toolscache.WaitForCacheSync(ctx.Done(), registration.HasSynced) {
		return ctx.Err()
	}
	return nil
}
