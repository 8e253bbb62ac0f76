package http1

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

var headReaders = map[string]headReader{get: requestHead, ok200: replyHead(Request{})}

// paddedHead has size bytes, nearly all in one line or else in very many.
func paddedHead(start string, size int, oneLine bool) string {
	const short, end = "a:\r\n", "\r\n\r\n"
	if !oneLine {
		start += strings.Repeat(short, (size-len(start))/len(short)-3)
	}
	return start + "b:" + strings.Repeat("x", size-len(start)-len("b:"+end)) + end
}

func TestOnlyTheWholeHeadHasALimit(t *testing.T) {
	for start, readHead := range headReaders {
		for _, oneLine := range []bool{true, false} {
			fits, over := paddedHead(start, testLimit, oneLine), paddedHead(start, testLimit+1, oneLine)
			for _, cuts := range [][]int{nil, everyByte(fits)} {
				equal(t, "size of a head at the limit", len(read(readHead, fits+nextRequest, cuts...).head), testLimit)
				equal[error](t, "error past the limit", read(readHead, over, cuts...).err, ErrHeadTooLarge)
			}
			equal[error](t, "error once it cannot fit", read(readHead, over[:testLimit]).err, ErrHeadTooLarge)
		}
	}
	equal[error](t, "endless target", read(requestHead, "GET /"+strings.Repeat("x", testLimit)).err, ErrHeadTooLarge)
}

// Work is counted by the memory that it touches. As the head arrives, all but
// its first page and its last two are made unreadable, so that a call which
// does more than a constant amount faults. Only the last call may read it all.
func TestTrickledHeadCostsLinearWork(t *testing.T) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, testLimit, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { equal(t, "munmap", unix.Munmap(memory), nil) }()
	for start, readHead := range headReaders {
		for _, oneLine := range []bool{true, false} {
			copy(memory, paddedHead(start, testLimit, oneLine))
			var (
				parser Parser
				r      reading
			)
			for arrived := range testLimit {
				if arrived%page == 0 && arrived > 2*page {
					equal(t, "mprotect", unix.Mprotect(memory[page:arrived-page], unix.PROT_NONE), nil)
				}
				if head, err := readHead(&parser, &r, memory[:arrived]); head != nil || err != nil {
					t.Fatalf("after %d bytes: %v, %v", arrived, head, err)
				}
			}
			equal(t, "mprotect", unix.Mprotect(memory, unix.PROT_READ|unix.PROT_WRITE), nil)
			if head, err := readHead(&parser, &r, memory); head == nil {
				t.Errorf("the whole head was not read: %v", err)
			}
		}
	}
}

func TestConnectionLineIsOfferedOnlyIfDroppingItLosesNothingElse(t *testing.T) {
	for fields, want := range map[string]bool{
		"Connection: close\r\nA: b\r\n":              true,
		"A: b\r\nconnection: Keep-Alive\n":           true,
		"Connection: close, X-Hop\r\n":               false,
		"Connection: close\r\nConnection: close\r\n": false,
		"A: b\r\n": false,
	} {
		r := read(requestHead, get+fields+"\r\n")
		equal(t, fields, r.request.PlainConnection, want)
	}
}

const (
	typicalRequest = "POST /api/v1/orders?page=2 HTTP/1.1\r\nHost: orders.shop.svc\r\nUser-Agent: Go-http-client/1.1\r\n" +
		"Accept-Encoding: gzip\r\nAuthorization: Bearer abc\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
	typicalReply = ok200 + "Date: Mon, 01 Jan 2024 00:00:00 GMT\r\nContent-Type: application/json\r\n" +
		"Connection: keep-alive\r\nKeep-Alive: timeout=5\r\n" + chunked + "\r\n" + chunks
)

// typicalExchange returns a function that reads a request and its reply.
func typicalExchange(tb testing.TB) func() { return exchange(tb, typicalReply) }

func exchange(tb testing.TB, answer string) func() {
	var (
		parser  Parser
		request Request
		reply   Reply
	)
	in, out := []byte(typicalRequest), []byte(answer)
	return func() {
		_, _ = parser.Request(&request, in, testLimit)
		_, _ = parser.Reply(&reply, &request, out, testLimit)
		sent, _ := request.Body.Scan(in[request.Size:])
		received := reply.Scan(out[reply.Size:])
		if request.Size+sent != len(in) || reply.Size+received != len(out) {
			tb.Fatal("the exchange was not read to its end")
		}
	}
}

func TestReadingAnExchangeAllocatesNothing(t *testing.T) {
	equal(t, "allocations", testing.AllocsPerRun(10, typicalExchange(t)), 0)
	for name, c := range goodReplies {
		if c.to == (Request{}) {
			// One run is too few: errors.Is fills two caches of the runtime's, each once and at a random call.
			equal(t, name, testing.AllocsPerRun(100, exchange(t, c.head+c.body)), 0)
		}
	}
}

func BenchmarkExchange(b *testing.B) {
	once := typicalExchange(b)
	for b.Loop() {
		once()
	}
}

// The throughput is the same for every size if the cost is linear.
func BenchmarkTrickledHead(b *testing.B) {
	for _, size := range []int{1 << 10, 16 << 10, testLimit} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			head := []byte(paddedHead(get, size, false))
			b.SetBytes(int64(size))
			var (
				parser  Parser
				request Request
			)
			for b.Loop() {
				for arrived := range size + 1 {
					if _, err := parser.Request(&request, head[:arrived], testLimit); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}
