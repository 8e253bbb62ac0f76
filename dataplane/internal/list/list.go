// Package list is a doubly linked list whose nodes live inside its elements,
// so that joining and leaving one allocates nothing.
package list

// Node is an element's place in at most one [List] at a time.
type Node[T any] struct {
	prev, next *Node[T]
	list       *List[T]
	value      *T
}

// Listed reports whether the node is in a list.
func (n *Node[T]) Listed() bool { return n.list != nil }

// Next is the element after this one, or nil.
func (n *Node[T]) Next() *T { return n.next.element() }

// Prev is the element before this one, or nil.
func (n *Node[T]) Prev() *T { return n.prev.element() }

func (n *Node[T]) element() *T {
	if n == nil {
		return nil
	}
	return n.value
}

// Remove takes the node out of its list, if it is in one.
func (n *Node[T]) Remove() {
	l := n.list
	if l == nil {
		return
	}
	if n.prev == nil {
		l.front = n.next
	} else {
		n.prev.next = n.next
	}
	if n.next == nil {
		l.back = n.prev
	} else {
		n.next.prev = n.prev
	}
	l.size--
	*n = Node[T]{}
}

// List is empty as a zero value. It must not be copied while it has elements.
type List[T any] struct {
	front, back *Node[T]
	size        int
}

// Len is the number of elements.
func (l *List[T]) Len() int { return l.size }

// Front is the first element, or nil.
func (l *List[T]) Front() *T { return l.front.element() }

// Back is the last element, or nil.
func (l *List[T]) Back() *T { return l.back.element() }

// PushBack appends value, whose node is n.
func (l *List[T]) PushBack(n *Node[T], value *T) {
	*n = Node[T]{prev: l.back, list: l, value: value}
	if l.back == nil {
		l.front = n
	} else {
		l.back.next = n
	}
	l.back = n
	l.size++
}

// PushFront prepends value, whose node is n.
func (l *List[T]) PushFront(n *Node[T], value *T) {
	*n = Node[T]{next: l.front, list: l, value: value}
	if l.front == nil {
		l.back = n
	} else {
		l.front.prev = n
	}
	l.front = n
	l.size++
}
