package catalog

import (
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	toolscache "k8s.io/client-go/tools/cache"
)

// store is client-go's indexed cache, for objects of one type. They are immutable.
type store[T any] struct{ items toolscache.ThreadSafeStore }

func newStore[T any](indexers toolscache.Indexers) store[T] {
	indices := toolscache.Indices{}
	for name := range indexers {
		indices[name] = map[string]sets.Set[string]{}
	}
	return store[T]{toolscache.NewThreadSafeStore(indexers, indices)}
}

// indexBy makes an index of the keys that a function gives each object.
func indexBy[T any, K fmt.Stringer](keys func(*T) []K) toolscache.IndexFunc {
	return func(object any) (texts []string, _ error) {
		for _, key := range keys(object.(*T)) {
			texts = append(texts, key.String())
		}
		return texts, nil
	}
}

// get returns nil for an object that is not there.
func (s store[T]) get(name types.NamespacedName) *T { return s.at(name.String()) }

func (s store[T]) at(key string) *T {
	object, _ := s.items.Get(key)
	typed, _ := object.(*T)
	return typed
}

// find returns the objects that have a key in an index, in the order of their names.
func (s store[T]) find(index string, key fmt.Stringer) []*T {
	names, err := s.items.IndexKeys(index, key.String())
	if err != nil {
		panic(err) // the store was made without that index
	}
	found := make([]*T, len(names))
	for i, name := range names {
		found[i] = s.at(name)
	}
	return found
}

// all returns the objects in no order.
func (s store[T]) all() (all []*T) {
	for _, object := range s.items.List() {
		all = append(all, object.(*T))
	}
	return all
}

// put adds or replaces an object, or removes it if next is nil.
func (s store[T]) put(name types.NamespacedName, next *T) {
	if next == nil {
		s.items.Delete(name.String())
	} else {
		s.items.Update(name.String(), next)
	}
}

// update is put, but keeps an old object that is equal to next. So the same
// pointer stands for an object until it changes.
func (s store[T]) update(name types.NamespacedName, next *T) (old *T, changed bool) {
	old = s.get(name)
	if reflect.DeepEqual(old, next) {
		return old, false
	}
	s.put(name, next)
	return old, true
}

// present leaves out those of an object's versions that are nil.
func present[T any](versions ...*T) (found []*T) {
	for _, version := range versions {
		if version != nil {
			found = append(found, version)
		}
	}
	return found
}
