package pool

// HasRoomToSpare reports whether half of the healthy endpoints' bounds would still be free after one more
// request. Work that nobody waits for asks this first, so that it keeps no other from a slot.
func (s *Set) HasRoomToSpare(kind Kind) bool {
	pl := s.pool
	if !pl.Bounds(kind) {
		return true
	}
	pl.mu.Lock()
	defer pl.unlock()
	return 2*(pl.requests+1) <= pl.bound(kind)*max(len(s.members)-s.unwell, 1)
}
