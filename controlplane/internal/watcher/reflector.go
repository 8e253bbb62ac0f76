package watcher

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// runReflector calls set with the reduced form of each object that source has, or with
// the zero value when one is deleted, until ctx ends. It returns after the first list.
func runReflector[O client.Object, V any](ctx context.Context, source toolscache.ListerWatcherWithContext, kind O, reduce func(O) V, set func(types.NamespacedName, V)) error {
	s := newSink(reduce, set)
	go s.run(ctx, source, kind)
	return await(ctx, s.firstList)
}

func newSink[O client.Object, V any](reduce func(O) V, set func(types.NamespacedName, V)) *sink[O, V] {
	first := make(chan struct{})
	return &sink[O, V]{reduce: reduce, set: set, known: sets.Set[types.NamespacedName]{}, firstList: first, listed: sync.OnceFunc(func() { close(first) })}
}

// run fills the sink until ctx ends. It may then be called again.
func (s *sink[O, V]) run(ctx context.Context, source toolscache.ListerWatcherWithContext, kind O) {
	byPage := &toolscache.ListWatch{
		WatchFuncWithContext: source.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			return s.listByPage(ctx, source)
		},
	}
	toolscache.NewReflector(byPage, kind, s, 0).RunWithContext(ctx)
}

// await waits until done is closed.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// sink is a reflector's store that passes every change on, and keeps only names.
type sink[O client.Object, V any] struct {
	reduce func(O) V
	set    func(types.NamespacedName, V)
	known  sets.Set[types.NamespacedName]

	firstList <-chan struct{} // closed by listed
	listed    func()
}

// listItem stands for an object until its list is complete, so that the whole
// objects are never in memory together.
type listItem[V any] struct {
	metav1.PartialObjectMetadata
	value V
}

func (s *sink[O, V]) item(object O) *listItem[V] {
	item := &listItem[V]{value: s.reduce(object)}
	item.Namespace, item.Name = object.GetNamespace(), object.GetName()
	return item
}

// Transformer is for a list that the API server streams.
func (s *sink[O, V]) Transformer() toolscache.TransformFunc {
	return func(object any) (any, error) {
		if whole, ok := object.(O); ok { // a transform may be given its own result
			return s.item(whole), nil
		}
		return object, nil
	}
}

// listByPage is for an API server that cannot stream a list. The reflector would
// ask for its cached list, which comes in one piece. The latest is never too old.
func (s *sink[O, V]) listByPage(ctx context.Context, source toolscache.ListerWithContext) (runtime.Object, error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := source.ListWithContext(ctx, options)
		if err != nil {
			return nil, err
		}
		position, err := meta.ListAccessor(page)
		if err != nil {
			return nil, err
		}
		list := &internalversion.List{ListMeta: metav1.ListMeta{ResourceVersion: position.GetResourceVersion(), Continue: position.GetContinue()}}
		return list, meta.EachListItem(page, func(object runtime.Object) error {
			list.Items = append(list.Items, s.item(object.(O)))
			return nil
		})
	})
	pages.FullListIfExpired = false // the reflector starts again instead
	list, _, err := pages.List(ctx, metav1.ListOptions{})
	return list, err
}

func (s *sink[O, V]) Add(object any) error {
	name := client.ObjectKeyFromObject(object.(O))
	s.known.Insert(name)
	s.set(name, s.reduce(object.(O)))
	return nil
}

func (s *sink[O, V]) Update(object any) error { return s.Add(object) }

func (s *sink[O, V]) Delete(object any) error {
	s.remove(client.ObjectKeyFromObject(object.(O)))
	return nil
}

func (s *sink[O, V]) remove(name types.NamespacedName) {
	var gone V
	s.known.Delete(name)
	s.set(name, gone)
}

// Replace removes last, so an address that has changed hands is never without a holder.
func (s *sink[O, V]) Replace(list []any, _ string) error {
	missing := s.known.Clone()
	for _, entry := range list {
		item := entry.(*listItem[V])
		name := client.ObjectKeyFromObject(item)
		missing.Delete(name)
		s.known.Insert(name)
		s.set(name, item.value)
	}
	for name := range missing {
		s.remove(name)
	}
	s.listed()
	return nil
}

func (s *sink[O, V]) Resync() error { return nil }
