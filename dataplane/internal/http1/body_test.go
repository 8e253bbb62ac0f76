package http1

import (
	"strings"
	"testing"
)

const chunkedPost = post + chunked + "\r\n"

var goodChunks = map[string]string{
	"no chunks":               "0\r\n\r\n",
	"several":                 "1\r\na\r\n2\r\nbc\r\n0\r\n\r\n",
	"both cases of hex":       "a\r\n0123456789\r\nF\r\n0123456789abcde\r\n10\r\n0123456789abcdef\r\n0\r\n\r\n",
	"leading zeros":           "000000000000000000001\r\na\r\n000\r\n\r\n",
	"data like a last chunk":  "5\r\n0\r\n\r\n\r\n0\r\n\r\n",
	"extensions":              "1;a=b;c=\"d; \\\"e\"\r\nx\r\n0;last\r\n\r\n",
	"space before extensions": "1 \t; a = b\r\nx\r\n0\r\n\r\n",
	"padded size":             "1  \r\nx\r\n0\r\n\r\n",
	"trailers":                "1\r\nx\r\n0\r\nX-Sum: 1\r\nEmpty:\r\nLatin:\t\xe9\r\n\r\n",
	"length in a trailer":     "0\r\nContent-Length: 5\r\n\r\n",
}

// In badChunks, "|" stands before the first byte that must not be forwarded.
var badChunks = map[string]struct {
	body string
	err  Error
}{
	"no size":                {"|\r\n\r\n", ErrChunkSize},
	"only an extension":      {"|;a\r\n", ErrChunkSize},
	"leading space":          {"| 5\r\nhello\r\n", ErrChunkSize},
	"negative":               {"|-1\r\n", ErrChunkSize},
	"plus":                   {"|+5\r\n", ErrChunkSize},
	"0x":                     {"0|x5\r\n", ErrChunkSize},
	"underscore":             {"1|_0\r\n", ErrChunkSize},
	"past f":                 {"|g\r\n", ErrChunkSize},
	"space inside":           {"1 |0\r\n", ErrChunkSize},
	"2^63":                   {"800000000000000|0\r\n", ErrChunkSize},
	"wraps to zero":          {"1000000000000000|0\r\n\r\n", ErrChunkSize},
	"bare LF after the size": {"5|\nhello\r\n", ErrChunkSize},
	"bare CR after the size": {"5\r|hello\r\n", ErrChunkSize},
	"LF in an extension":     {"2;a=\"|\nxx\"\r\n", ErrChunkSize},
	"NUL in an extension":    {"2;|\x00\r\n", ErrChunkSize},
	"chunk too long":         {"4\r\nhell|o\r\n", ErrChunkEnd},
	"chunk too short":        {"6\r\nhello\r|\n0\r\n\r\n", ErrChunkEnd},
	"bare CR after a chunk":  {"1\r\na\r|0\r\n\r\n", ErrChunkEnd},
	"bare LF at the end":     {"0\r\n|\n", ErrTrailer},
	"bare CR at the end":     {"0\r\n\r|G", ErrTrailer},
	"request for a trailer":  {"0\r\nGET| / HTTP/1.1\r\n\r\n", ErrTrailer},
	"trailer with no colon":  {"0\r\nA|\r\n\r\n", ErrTrailer},
	"trailer with no name":   {"0\r\n|: a\r\n\r\n", ErrTrailer},
	"folded trailer":         {"0\r\nA: b\r\n| c\r\n\r\n", ErrTrailer},
	"bare LF in a trailer":   {"0\r\nA: b|\n\r\n", ErrTrailer},
	"bare CR in a trailer":   {"0\r\nA: b\r|c\r\n\r\n", ErrTrailer},
}

func TestChunkedBodyEndsAfterItsTrailers(t *testing.T) {
	for name, body := range goodChunks {
		t.Run(name, func(t *testing.T) {
			got := readEveryWay(t, requestHead, chunkedPost+body, nextRequest)
			equal(t, "error", got.err, nil)
			equal(t, "body", got.body, body)
			equal(t, "ended", got.ended, true)
		})
	}
}

func TestBadChunkIsRefusedAtItsFirstBadByte(t *testing.T) {
	for name, c := range badChunks {
		t.Run(name, func(t *testing.T) {
			good, bad, _ := strings.Cut(c.body, "|")
			got := readEveryWay(t, requestHead, chunkedPost+good+bad, nextRequest)
			equal[error](t, "error", got.err, c.err)
			equal(t, "bytes in order", got.body, good)
			equal(t, "ended", got.ended, false)
		})
	}
}

func TestBodyPastFourGiBIsCountedExactly(t *testing.T) {
	piece := make([]byte, 1<<20)
	for start, end := range map[string]string{
		post + "Content-Length: 4294967297\r\n\r\n": "x",
		chunkedPost + "100000001\r\n":               "x\r\n0\r\n\r\n",
	} {
		r := read(requestHead, start)
		body, total := r.request.Body, 0
		scan := func(data []byte) {
			n, err := body.Scan(data)
			equal(t, "error", err, nil)
			total += n
		}
		scan([]byte(r.body))
		for range 4 << 10 {
			scan(piece)
		}
		scan([]byte(end + nextRequest))
		equal(t, "bytes of body", total, len(r.body)+4<<30+len(end))
		equal(t, "ended", body.Ended(), true)
	}
}
