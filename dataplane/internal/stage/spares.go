package stage

// maxSpares bounds what a burst leaves behind.
const maxSpares = 1024

// Spares keeps a relay's finished calls for reuse on one loop. The zero value is empty.
type Spares[T any] struct{ calls []*T }

// Take returns the call that was kept last, or nil.
func (s *Spares[T]) Take() *T {
	last := len(s.calls) - 1
	if last < 0 {
		return nil
	}
	call := s.calls[last]
	s.calls = s.calls[:last]
	return call
}

// Keep takes a call that has been cleared, unless there are enough.
func (s *Spares[T]) Keep(call *T) {
	if len(s.calls) < maxSpares {
		s.calls = append(s.calls, call)
	}
}
