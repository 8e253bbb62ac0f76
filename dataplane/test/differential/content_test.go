package differential

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"sync"
	"time"
)

const largest = 3 << 20

var noise = sync.OnceValue(func() []byte {
	all := make([]byte, largest+1<<16)
	_, _ = rand.NewChaCha8([32]byte{}).Read(all) // it never fails
	return all
})

// content is what one side of a dialogue sends. No two begin at the same place in the noise.
func (d *dialogue) content(from side, size int) []byte {
	return noise()[d.stream(from):][:size]
}

func (d *dialogue) stream(of side) uint64 {
	if of == theCaller {
		return uint64(2 * d.id)
	}
	return uint64(2*d.id + 1)
}

// pieces cuts data at random, most often near its ends, and pauses between the pieces.
type pieces struct {
	dice
	data  []byte
	piece int // what is left of this one
}

func (d *dialogue) cut(by side, data []byte) *pieces {
	return &pieces{dice: newDice(uint64(len(data)), d.stream(by)), data: data}
}

func (p *pieces) next(most int) []byte {
	if n := len(p.data); p.piece == 0 {
		time.Sleep(p.pause())
		p.piece = oneOf(p.dice, n, n, n, 1+p.IntN(n), 1+p.IntN(min(n, 100)), n-p.IntN(min(n, 8)))
	}
	piece := p.data[:min(p.piece, most)]
	p.data, p.piece = p.data[len(piece):], p.piece-len(piece)
	return piece
}

func (p *pieces) Read(into []byte) (int, error) {
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	return copy(into, p.next(len(into))), nil
}

// send leaves a failure for the reading side to find, and to report.
func (d *dialogue) send(by side, to io.Writer, data []byte) {
	for p := d.cut(by, data); len(p.data) > 0; {
		if _, err := to.Write(p.next(len(p.data))); err != nil {
			return
		}
	}
}

var errForeign = errors.New("bytes that are not this dialogue's")

// take reads to the end, and says how much came. It fails at the first byte that is not the sender's own.
func (d *dialogue) take(from side, r io.Reader) (total int, err error) {
	want := d.content(from, largest+1)
	time.Sleep(newDice(0, d.stream(from)).pause())
	for buffer := make([]byte, 16<<10); err == nil; {
		var n int
		n, err = r.Read(buffer)
		if !bytes.HasPrefix(want[total:], buffer[:n]) {
			return total, fmt.Errorf("%w: %.60q", errForeign, buffer[:n])
		}
		total += n
	}
	if errors.Is(err, io.EOF) {
		return total, nil
	}
	return total, err
}

// exactly fails if r ends before n bytes.
func exactly(r io.Reader, n int) io.Reader { return &exactReader{io.LimitedReader{R: r, N: int64(n)}} }

type exactReader struct{ io.LimitedReader }

func (r *exactReader) Read(p []byte) (int, error) {
	n, err := r.LimitedReader.Read(p)
	if errors.Is(err, io.EOF) && r.N > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
