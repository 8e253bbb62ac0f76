package detect

import (
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/http1"
)

var openings = map[string]struct {
	data string
	want Finding
}{
	"silence":                  {"", Doubtful},
	"blank line":               {"\r\n", Doubtful},
	"half a blank line":        {"\r\n\r", Doubtful},
	"a word":                   {"HELLO", Doubtful},
	"a command without an end": {"USER alice", Doubtful},
	"part of GET":              {"GE", Possible},
	"GET and a word":           {"GET key", Possible},
	"part of CONNECT":          {"CONNECT db:54", Possible},
	"part of the preface":      {preface[:len(preface)-1], Possible},
	"method and path":          {"GET /inde", Likely},
	"rare method and path":     {"PROPFIND /", Likely},
	"method and URL":           {"GET http://a", Likely},
	"all but the LF":           {"GET / HTTP/1.1\r", Likely},

	"request line":      {"GET / HTTP/1.1\r\n", HTTP1},
	"HTTP/1.0, bare LF": {"HEAD / HTTP/1.0\n", HTTP1},
	"after blank lines": {"\r\n\nPOST / HTTP/1.1\r\nHost", HTTP1},
	"rare method":       {"UPDATEREDIRECTREF /a HTTP/1.1\r\n", HTTP1},
	"CONNECT":           {"CONNECT db:5432 HTTP/1.1\r\n", HTTP1},
	"bad target":        {"GET /a b\x00 HTTP/1.1 \r\n", HTTP1},
	"PRI in HTTP/1":     {"PRI * HTTP/1.1\r\n", HTTP1},
	"preface":           {preface, HTTP2},
	"preface and frame": {preface + "\x00\x00\x00\x04", HTTP2},

	"TLS":                    {"\x16", Other},
	"PostgreSQL":             {"\x00\x00\x00\x08\x04\xd2\x16\x2f", Other},
	"Redis":                  {"*1\r\n$4\r\nPING\r\n", Other},
	"inline Redis":           {"GET key\r\n", Other},
	"memcached":              {"get /path\r\n", Other},
	"SSH":                    {"SSH-2.0-OpenSSH_9.2 Debian\r\n", Other},
	"AMQP":                   {"AMQP\x00\x00\x09\x01", Other},
	"NATS":                   {"CONNECT {\"verbose\":false}\r\n", Other},
	"RTSP":                   {"OPTIONS * RTSP/1.0\r\n", Other},
	"PROXY protocol":         {"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\r\nGET / HTTP/1.1\r\n", Other},
	"PROXY protocol 2":       {"\r\n\r\n\x00\r\nQUIT\n", Other},
	"JSON":                   {"{", Other},
	"leading space":          {" GET / HTTP/1.1\r\n", Other},
	"broken preface":         {"PRI * HTTP/2.0\r\n\r\nXX", Other},
	"too long for a method":  {strings.Repeat("A", longestMethod+1), Other},
	"blank lines of no end":  {strings.Repeat("\n", longestMethod+1), Other},
	"version on second line": {"GET /\r\nGET / HTTP/1.1\r\n", Other},
}

// trickle gives data to one detector a byte at a time, until it has decided.
func trickle(data []byte) Finding {
	var d Detector
	finding := d.Examine(nil)
	for n := 1; n <= len(data) && finding < HTTP1; n++ {
		finding = d.Examine(data[:n])
	}
	return finding
}

func TestOpeningBytesTellTheProtocol(t *testing.T) {
	for name, c := range openings {
		whole, trickled := new(Detector).Examine([]byte(c.data)), trickle([]byte(c.data))
		if whole != c.want || trickled != c.want {
			t.Errorf("%s: found %d whole and %d a byte at a time, want %d", name, whole, trickled, c.want)
		}
	}
}

func TestLongLineIsNotSearchedAgain(t *testing.T) {
	var d Detector
	line := []byte("GET /" + strings.Repeat("x", 1000))
	d.Examine(line[:999])
	line[500] = '\n' // only a second search would see it
	if got := d.Examine(line); got != Likely {
		t.Errorf("found %d, want %d", got, Likely)
	}
}

// FuzzExamine holds that a decision does not depend on how the bytes arrive,
// and that a request which the parser takes is never tunnelled.
func FuzzExamine(f *testing.F) {
	for _, c := range openings {
		f.Add([]byte(c.data))
		f.Add([]byte(c.data + "\r\n"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		finding := new(Detector).Examine(data)
		if trickled := trickle(data); trickled != finding {
			t.Errorf("found %d whole, but %d a byte at a time", finding, trickled)
		}
		if isHTTP2 := strings.HasPrefix(string(data), preface); isHTTP2 != (finding == HTTP2) {
			t.Errorf("found %d, and it starts with the preface: %v", finding, isHTTP2)
		}
		blank := http1.BlankLines(data)
		whole, _ := new(http1.Parser).Request(new(http1.Request), data[blank:], len(data)+1)
		method := strings.IndexByte(string(data[blank:]), ' ')
		if whole && blank <= longestMethod && method <= longestMethod && finding != HTTP1 {
			t.Errorf("found %d in a request that the parser takes", finding)
		}
	})
}
