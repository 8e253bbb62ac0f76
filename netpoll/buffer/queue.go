package buffer

// chunkSize is the largest block of a [Queue].
const chunkSize = 32 << 10

// Queue is a [Buffer] for contents that may be long and need not be seen at once. It keeps them in
// small blocks, which it gives back as they are read. The zero value is empty.
type Queue struct {
	chunks []Buffer
}

// Empty reports that it holds nothing.
func (q *Queue) Empty() bool { return len(q.chunks) == 0 }

// Append copies data to the end.
func (q *Queue) Append(p *Pool, data []byte) {
	for len(data) > 0 {
		if q.Empty() || len(q.chunks[len(q.chunks)-1].block) == chunkSize {
			q.chunks = append(q.chunks, Buffer{})
		}
		last := &q.chunks[len(q.chunks)-1]
		room := chunkSize - len(last.block)
		n := min(len(data), room)
		last.AppendWithin(p, data[:n], room-n)
		data = data[n:]
	}
}

// Read moves bytes from the front into a slice, and returns how many.
func (q *Queue) Read(p *Pool, into []byte) (n int) {
	for n < len(into) && !q.Empty() {
		first := &q.chunks[0]
		copied := copy(into[n:], first.Bytes())
		first.Discard(p, copied)
		n += copied
		if first.Len() == 0 {
			q.chunks = q.chunks[:copy(q.chunks, q.chunks[1:])]
		}
	}
	return n
}

// Release empties the queue.
func (q *Queue) Release(p *Pool) {
	for i := range q.chunks {
		q.chunks[i].Release(p)
	}
	q.chunks = nil
}
