package http1

import (
	"slices"
	"strings"
	"testing"
)

const testLimit = 128 << 10

// reading is what a relay makes of the first message in a stream.
type reading struct {
	request Request
	reply   Reply
	head    string // empty if it was never whole
	body    string // with its framing
	ended   bool
	err     error
}

// headReader reads a head into r, and returns its common part once it is whole.
type headReader func(p *Parser, r *reading, data []byte) (*Head, error)

func requestHead(p *Parser, r *reading, data []byte) (*Head, error) {
	var request Request
	if whole, err := p.Request(&request, data, testLimit); !whole {
		return nil, err
	}
	r.request = request
	return &request.Head, nil
}

func replyHead(to Request) headReader {
	return func(p *Parser, r *reading, data []byte) (*Head, error) {
		var reply Reply
		if whole, err := p.Reply(&reply, &to, data, testLimit); !whole {
			return nil, err
		}
		r.reply = reply
		return &r.reply.Head, nil
	}
}

// read takes a stream that arrives in pieces, cut at the given offsets.
func read(readHead headReader, stream string, cuts ...int) (r reading) {
	var (
		parser Parser
		head   *Head
		at     int
	)
	data := []byte(stream)
	for _, arrived := range append(slices.Clip(cuts), len(data)) {
		if head == nil {
			head, r.err = readHead(&parser, &r, data[:arrived:arrived])
			if r.err != nil {
				return r
			} else if head == nil {
				continue
			}
			at = head.Size
		}
		n, err := r.scan(head, data[at:arrived:arrived])
		at, r.err, r.ended = at+n, err, head.Body.Ended()
		if err != nil || r.ended {
			break
		}
	}
	if head != nil {
		r.head, r.body = string(data[:head.Size]), string(data[head.Size:at])
	}
	return r
}

func (r *reading) scan(head *Head, data []byte) (int, error) {
	if head == &r.reply.Head {
		return r.reply.Scan(data), nil
	}
	return head.Body.Scan(data)
}

func everyByte(stream string) []int {
	cuts := make([]int, len(stream))
	for i := range cuts {
		cuts[i] = i
	}
	return cuts
}

// readEveryWay checks that a message reads the same whole, cut at any one byte,
// a byte at a time, and with next pipelined behind it.
func readEveryWay(t *testing.T, readHead headReader, message, next string) reading {
	t.Helper()
	want := read(readHead, message)
	if !want.ended && want.err == nil { // whatever follows is more of it
		next = ""
	}
	for _, stream := range []string{message, message + next} {
		ways := [][]int{nil, everyByte(stream)}
		for cut := range len(stream) {
			ways = append(ways, []int{cut})
		}
		for _, cuts := range ways {
			if got := read(readHead, stream, cuts...); got != want {
				t.Fatalf("%q cut at %v:\n got %+v\nwant %+v", stream, cuts, got, want)
			}
		}
	}
	return want
}

// traits names a head's flags, so that a case can state all of them in a few words.
func traits(h Head, more map[string]bool) string {
	more["1.0"], more["closes"], more["irregular"], more["login"] = h.HTTP10, !h.Persistent, h.Irregular, h.ConnectionAuth
	var names []string
	for name, set := range more {
		if set {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return strings.Join(names, " ")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}
