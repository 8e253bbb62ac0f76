package catalog

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// store holds the objects of one type, which are immutable, and keeps their indexes.
// client-go's indexed cache would take 300 bytes for each key, and a key is each pod's IP.
type store[T any] struct {
	namespaces map[string]map[string]*entry[T]
	reindex    []func(e *entry[T], next *T) // one for each index
}

func newStore[T any]() *store[T] {
	return &store[T]{namespaces: map[string]map[string]*entry[T]{}}
}

// entry stands for an object through all its versions.
type entry[T any] struct {
	name   types.NamespacedName
	object *T
}

func compareNames[T any](a, b *entry[T]) int {
	return cmp.Or(cmp.Compare(a.name.Namespace, b.name.Namespace), cmp.Compare(a.name.Name, b.name.Name))
}

func objectsOf[T any](entries []*entry[T]) []*T {
	objects := make([]*T, len(entries))
	for i, e := range entries {
		objects[i] = e.object
	}
	return objects
}

// get returns nil for an object that is not there.
func (s *store[T]) get(name types.NamespacedName) *T {
	if e := s.namespaces[name.Namespace][name.Name]; e != nil {
		return e.object
	}
	return nil
}

// in returns the objects of a namespace, in the order of their names.
func (s *store[T]) in(namespace string) []*T {
	return objectsOf(slices.SortedFunc(maps.Values(s.namespaces[namespace]), compareNames))
}

// all returns the objects in no order.
func (s *store[T]) all() (all []*T) {
	for _, entries := range s.namespaces {
		for _, e := range entries {
			all = append(all, e.object)
		}
	}
	return all
}

// put adds or replaces an object, or removes it if next is nil.
func (s *store[T]) put(name types.NamespacedName, next *T) {
	entries := s.namespaces[name.Namespace]
	if entries == nil {
		entries = map[string]*entry[T]{}
		s.namespaces[name.Namespace] = entries
	}
	e := entries[name.Name]
	if e == nil {
		e = &entry[T]{name: name}
		entries[name.Name] = e
	}
	for _, reindex := range s.reindex {
		reindex(e, next)
	}
	e.object = next
	if next == nil {
		delete(entries, name.Name)
	}
	if len(entries) == 0 {
		delete(s.namespaces, name.Namespace)
	}
}

// update is put, but keeps an old object that is equal to next. So the same
// pointer stands for an object until it changes.
func (s *store[T]) update(name types.NamespacedName, next *T) (old *T, changed bool) {
	old = s.get(name)
	if reflect.DeepEqual(old, next) {
		return old, false
	}
	s.put(name, next)
	return old, true
}

// index finds a store's objects by keys that few of them share. A key's holders
// are in the order of their names.
type index[T any, K comparable] map[K][]*entry[T]

// addIndex is for an empty store. keys may give an object the same key twice.
func addIndex[T any, K comparable](s *store[T], keys func(*T) []K) index[T, K] {
	keysOf := func(object *T) []K {
		if object == nil {
			return nil
		}
		return keys(object)
	}
	x := index[T, K]{}
	s.reindex = append(s.reindex, func(e *entry[T], next *T) { x.move(e, keysOf(e.object), keysOf(next)) })
	return x
}

// find returns the objects that have a key, in the order of their names.
func (x index[T, K]) find(key K) []*T { return objectsOf(x[key]) }

func (x index[T, K]) move(e *entry[T], from, to []K) {
	if slices.Equal(from, to) {
		return
	}
	for _, key := range from {
		x[key] = slices.DeleteFunc(x[key], func(holder *entry[T]) bool { return holder == e })
		if len(x[key]) == 0 {
			delete(x, key)
		}
	}
	for _, key := range to {
		if at, held := slices.BinarySearchFunc(x[key], e, compareNames); !held {
			x[key] = slices.Insert(x[key], at, e)
		}
	}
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
