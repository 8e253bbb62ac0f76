package watcher

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/controller-runtime/pkg/log"
)

var definitions = schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}

// crdState follows whether the API server has the objects of one CRD.
type crdState struct {
	served  atomic.Bool
	changed chan struct{}
}

// watchCRD follows the CRD of a resource until ctx ends. It returns once the state is known.
func watchCRD(ctx context.Context, api dynamic.Interface, resource schema.GroupVersionResource) (*crdState, error) {
	c := &crdState{changed: make(chan struct{}, 1)}
	definition := listWatch(api.Resource(definitions), fields.OneTermEqualSelector("metadata.name", resource.GroupResource().String()))
	return c, runReflector(ctx, definition, emptyObject(definitions, "CustomResourceDefinition"),
		func(crd *unstructured.Unstructured) bool { return serves(ctx, crd, resource.Version) },
		func(_ types.NamespacedName, served bool) { c.set(served) })
}

func (c *crdState) set(served bool) {
	if was := c.served.Swap(served); was != served {
		select {
		case c.changed <- struct{}{}:
		default:
		}
	}
}

// duringEachState calls run with a context that ends when the state changes, and
// again once that call has returned, until ctx ends.
func (c *crdState) duringEachState(ctx context.Context, run func(ctx context.Context, served bool)) {
	for ctx.Err() == nil {
		served := c.served.Load()
		untilChange, stop := context.WithCancel(ctx)
		var running sync.WaitGroup
		running.Go(func() { run(untilChange, served) })
		for ctx.Err() == nil && c.served.Load() == served {
			select {
			case <-c.changed:
			case <-ctx.Done():
			}
		}
		stop()
		running.Wait()
	}
}

// serves reports whether the API server has the objects of a CRD at a version.
func serves(ctx context.Context, crd *unstructured.Unstructured, version string) bool {
	has := func(want map[string]any, path ...string) bool {
		field, _, _ := unstructured.NestedFieldNoCopy(crd.Object, path...)
		list, _ := field.([]any)
		return slices.ContainsFunc(list, func(item any) bool {
			object, _ := item.(map[string]any)
			for key, value := range want {
				if object[key] != value {
					return false
				}
			}
			return true
		})
	}
	if !has(map[string]any{"name": version, "served": true}, "spec", "versions") {
		log.FromContext(ctx).Error(errors.New("it does not serve "+version), "ignoring a CRD: install Gateway API 1.1 or later", "name", crd.GetName())
		return false
	}
	return has(map[string]any{"type": "Established", "status": "True"}, "status", "conditions")
}
