package http1

import (
	"strings"
	"testing"
)

const (
	get         = "GET / HTTP/1.1\r\nHost: a\r\n"
	post        = "POST / HTTP/1.1\r\nHost: a\r\n"
	chunked     = "Transfer-Encoding: chunked\r\n"
	chunks      = "5\r\nhello\r\n0\r\n\r\n"
	nextRequest = "GET /next HTTP/1.1\r\nHost: a\r\n\r\n"
)

var goodRequests = map[string]struct{ head, body, traits string }{
	"no fields":                {head: "GET / HTTP/1.1\r\n\r\n"},
	"absolute form":            {head: "GET http://a/b?c HTTP/1.1\r\nHost: a\r\n\r\n"},
	"authority form":           {head: "CONNECT a:443 HTTP/1.1\r\nHost: a:443\r\n\r\n"},
	"asterisk form":            {head: "OPTIONS * HTTP/1.1\r\nHost: a\r\n\r\n"},
	"extension method":         {head: "M-SEARCH * HTTP/1.1\r\n\r\n"},
	"raw bytes in the target":  {head: "GET /é?q=\"{%zz}\"|\xff HTTP/1.1\r\n\r\n"},
	"later minor version":      {head: "GET / HTTP/1.2\r\n\r\n"},
	"odd values":               {head: get + "Empty:\r\nTabs:\ta\t\r\nLatin: \xe9\r\nColons: a:b\r\nBell: \a\r\n\r\n"},
	"brackets in a name":       {head: get + "X[0]: a\r\n\r\n"},
	"names like framing ones":  {head: get + "Content-Lengths: 5\r\nX-Transfer-Encoding: chunked\r\nTE: chunked\r\n\r\n"},
	"POST without a length":    {head: post + "\r\n"},
	"zero length":              {head: post + "Content-Length: 0\r\n\r\n"},
	"length":                   {head: post + "Content-Length: 5\r\n\r\n", body: "hello"},
	"length in odd dress":      {head: post + "cOnTeNt-LeNgTh:\t005 \r\n\r\n", body: "hello"},
	"GET with a body":          {head: get + "Content-Length: 2\r\n\r\n", body: "{}"},
	"body like a request":      {head: post + "Content-Length: 18\r\n\r\n", body: "GET / HTTP/1.1\r\n\r\n"},
	"Expect":                   {head: post + "Expect: 100-continue\r\nContent-Length: 1\r\n\r\n", body: "x"},
	"chunked":                  {head: post + chunked + "\r\n", body: chunks},
	"chunked in odd dress":     {head: post + "TRANSFER-ENCODING:\tChunked \r\n\r\n", body: chunks},
	"close":                    {head: get + "Connection: Close\r\n\r\n", traits: "closes"},
	"close in a list":          {head: get + "Connection: TE,, close\r\n\r\n", traits: "closes"},
	"close beats keep-alive":   {head: get + "Connection: close\r\nConnection: keep-alive\r\n\r\n", traits: "closes"},
	"option like close":        {head: get + "Connection: closed\r\n\r\n"},
	"HTTP/1.0":                 {head: "GET / HTTP/1.0\r\n\r\n", traits: "1.0 closes"},
	"HTTP/1.0 with keep-alive": {head: "GET / HTTP/1.0\r\nConnection: Keep-Alive\r\n\r\n", traits: "1.0"},
	"HTTP/1.0 with a body":     {head: "POST / HTTP/1.0\r\nContent-Length: 1\r\n\r\n", body: "x", traits: "1.0 closes"},
	"upgrade":                  {head: get + "Connection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nUser-Agent: a\r\n\r\n", traits: "upgrade"},
	"name like Upgrade":        {head: get + "Upgrade-Insecure-Requests: 1\r\n\r\n"},
	"NTLM":                     {head: get + "Authorization: NTLM TlRM\r\n\r\n", traits: "login"},
	"Negotiate to a proxy":     {head: get + "Proxy-Authorization: negotiate YII=\r\n\r\n", traits: "login"},
	"bearer token":             {head: get + "Authorization: Bearer ntlm\r\n\r\n"},

	// These are valid, but some servers frame them otherwise.
	"bare LF throughout":    {head: "GET / HTTP/1.1\nHost: a\n\n", traits: "irregular"},
	"bare LF once":          {head: post + "A: b\nContent-Length: 1\r\n\r\n", body: "x", traits: "irregular"},
	"bare LF at the end":    {head: get + "\n", traits: "irregular"},
	"same length twice":     {head: post + "Content-Length: 1\r\nContent-Length: 1\r\n\r\n", body: "x", traits: "irregular"},
	"gzip, then chunked":    {head: post + "Transfer-Encoding: gzip, chunked\r\n\r\n", body: chunks, traits: "irregular"},
	"codings on two lines":  {head: post + "Transfer-Encoding: identity\r\n" + chunked + "\r\n", body: chunks, traits: "irregular"},
	"empty item in codings": {head: post + "Transfer-Encoding: ,chunked\r\n\r\n", body: chunks, traits: "irregular"},
}

var badRequests = map[string]struct {
	head string
	err  Error
}{
	"no version":            {"GET /\r\n\r\n", ErrRequestLine},
	"no target":             {"GET HTTP/1.1\r\n\r\n", ErrRequestLine},
	"empty target":          {"GET  HTTP/1.1\r\n\r\n", ErrRequestLine},
	"leading space":         {" GET / HTTP/1.1\r\n\r\n", ErrRequestLine},
	"leading CR":            {"\rGET / HTTP/1.1\r\n\r\n", ErrRequestLine},
	"trailing space":        {"GET / HTTP/1.1 \r\n\r\n", ErrRequestLine},
	"tabs for spaces":       {"GET\t/\tHTTP/1.1\r\n\r\n", ErrRequestLine},
	"method is no token":    {"G(T / HTTP/1.1\r\n\r\n", ErrRequestLine},
	"lower-case version":    {"GET / http/1.1\r\n\r\n", ErrRequestLine},
	"long version":          {"GET / HTTP/1.10\r\n\r\n", ErrRequestLine},
	"letter in the version": {"GET / HTTP/1.x\r\n\r\n", ErrRequestLine},
	"HTTP/2 preface":        {"PRI * HTTP/2.0\r\n\r\n", ErrRequestLine},
	"TLS, at once":          {"\x16", ErrRequestLine},
	"SSH, at its first LF":  {"SSH-2.0-OpenSSH_9.2\r\n", ErrRequestLine},
	"space in the target":   {"GET /a b HTTP/1.1\r\n\r\n", ErrTarget},
	"two spaces":            {"GET  / HTTP/1.1\r\n\r\n", ErrTarget},
	"NUL in the target":     {"GET /\x00 HTTP/1.1\r\n\r\n", ErrTarget},
	"CR in the target":      {"GET /\r HTTP/1.1\r\n\r\n", ErrTarget},
	"DEL in the target":     {"GET /\x7f HTTP/1.1\r\n\r\n", ErrTarget},

	"space before a colon":   {post + "Content-Length : 5\r\n\r\n", ErrSpaceBeforeColon},
	"tab before a colon":     {post + "Transfer-Encoding\t: chunked\r\n\r\n", ErrSpaceBeforeColon},
	"folded line":            {post + "Transfer-Encoding:\r\n chunked\r\n\r\n", ErrFolded},
	"folded with a tab":      {post + "A: b\r\n\tContent-Length: 5\r\n\r\n", ErrFolded},
	"indented first field":   {"GET / HTTP/1.1\r\n Host: a\r\n\r\n", ErrFolded},
	"line of one space":      {get + " \r\n\r\n", ErrFolded},
	"no colon":               {get + "Content-Length\r\n\r\n", ErrFieldName},
	"no name":                {get + ": a\r\n\r\n", ErrFieldName},
	"space in a name":        {get + "Content Length: 5\r\n\r\n", ErrFieldName},
	"vertical tab in a name": {post + "Content-Length\v: 5\r\n\r\n", ErrFieldName},
	"NUL in a name":          {post + "Content-Length\x00: 5\r\n\r\n", ErrFieldName},
	"long s in a name":       {post + "Tran\u017ffer-Encoding: chunked\r\n\r\n", ErrFieldName},
	"line of one CR":         {get + "\r\r\n\r\n", ErrFieldName},
	"bare CR in a value":     {post + "A: b\rContent-Length: 5\r\n\r\n", ErrBareCR},
	"CR before a line's end": {get + "A: b\r\r\n\r\n", ErrBareCR},
	"NUL in a value":         {get + "A: b\x00c\r\n\r\n", ErrNUL},

	"two lengths":            {post + "Content-Length: 5\r\nContent-Length: 6\r\n\r\n", ErrLengthConflict},
	"zero and a length":      {post + "Content-Length: 0\r\nContent-Length: 6\r\n\r\n", ErrLengthConflict},
	"conflict, then accord":  {post + "Content-Length: 5\r\nContent-Length: 6\r\nContent-Length: 6\r\n\r\n", ErrLengthConflict},
	"good length, then bad":  {post + "Content-Length: 5\r\nContent-Length: x\r\n\r\n", ErrLength},
	"list of lengths":        {post + "Content-Length: 5, 5\r\n\r\n", ErrLength},
	"empty length":           {post + "Content-Length:\r\n\r\n", ErrLength},
	"negative length":        {post + "Content-Length: -1\r\n\r\n", ErrLength},
	"length with a plus":     {post + "Content-Length: +5\r\n\r\n", ErrLength},
	"hexadecimal length":     {post + "Content-Length: 0x5\r\n\r\n", ErrLength},
	"space in a length":      {post + "Content-Length: 1 0\r\n\r\n", ErrLength},
	"form feed in a length":  {post + "Content-Length: \f5\r\n\r\n", ErrLength},
	"length of 2^63":         {post + "Content-Length: 9223372036854775808\r\n\r\n", ErrLength},
	"length that wraps to 5": {post + "Content-Length: 18446744073709551621\r\n\r\n", ErrLength},

	"length and chunked":       {post + "Content-Length: 5\r\n" + chunked + "\r\n", ErrLengthAndCoding},
	"chunked and zero length":  {post + chunked + "Content-Length: 0\r\n\r\n", ErrLengthAndCoding},
	"length and identity":      {post + "Transfer-Encoding: identity\r\nContent-Length: 5\r\n\r\n", ErrLengthAndCoding},
	"chunked in HTTP/1.0":      {"POST / HTTP/1.0\r\n" + chunked + "\r\n", ErrCodingInHTTP10},
	"chunked is not last":      {post + "Transfer-Encoding: chunked, gzip\r\n\r\n", ErrCoding},
	"chunked, then a line":     {post + chunked + "Transfer-Encoding: identity\r\n\r\n", ErrCoding},
	"chunked twice":            {post + chunked + chunked + "\r\n", ErrCoding},
	"chunked and a comma":      {post + "Transfer-Encoding: chunked,\r\n\r\n", ErrCoding},
	"chunked with a parameter": {post + "Transfer-Encoding: chunked;a=b\r\n\r\n", ErrCoding},
	"quoted chunked":           {post + "Transfer-Encoding: \"chunked\"\r\n\r\n", ErrCoding},
	"xchunked":                 {post + "Transfer-Encoding: xchunked\r\n\r\n", ErrCoding},
	"vertical tab and chunked": {post + "Transfer-Encoding: \vchunked\r\n\r\n", ErrCoding},
	"Kelvin sign in chunked":   {post + "Transfer-Encoding: chun\u212aed\r\n\r\n", ErrCoding},
	"empty coding":             {post + "Transfer-Encoding:\r\n\r\n", ErrCoding},
}

func TestRequestIsFramedAndLeftAsItCame(t *testing.T) {
	for name, c := range goodRequests {
		t.Run(name, func(t *testing.T) {
			got := readEveryWay(t, requestHead, c.head+c.body, nextRequest)
			equal(t, "error", got.err, nil)
			equal(t, "head", got.head, c.head)
			equal(t, "body", got.body, c.body)
			equal(t, "ended", got.ended, true)
			equal(t, "traits", traits(got.request.Head, map[string]bool{"upgrade": got.request.Upgrade}), c.traits)
		})
	}
}

func TestAmbiguousRequestIsRefusedByName(t *testing.T) {
	for name, c := range badRequests {
		t.Run(name, func(t *testing.T) {
			equal(t, "reading", readEveryWay(t, requestHead, c.head, nextRequest), reading{err: c.err})
		})
	}
}

func TestOneParserReadsAPipelineWithNoCarryOver(t *testing.T) {
	var (
		parser  Parser
		request Request
	)
	for name, c := range goodRequests {
		for _, head := range []string{c.head, nextRequest} {
			for arrived := range len(head) + 1 {
				if whole, err := parser.Request(&request, []byte(head[:arrived]), testLimit); err != nil || whole != (arrived == len(head)) {
					t.Fatalf("%s: %q gave %v, %v", name, head[:arrived], whole, err)
				}
			}
			equal(t, name, request, read(requestHead, head).request)
		}
	}
}

func TestOnlyIdempotentMethodsMayBeSentTwice(t *testing.T) {
	for want, names := range map[Method]string{
		MethodGet: "GET", MethodHead: "HEAD", MethodSafe: "OPTIONS TRACE", MethodIdempotent: "PUT DELETE",
		MethodConnect: "CONNECT", MethodOther: "POST PATCH get GETS LOCK",
	} {
		for name := range strings.FieldsSeq(names) {
			got := read(requestHead, name+" / HTTP/1.1\r\n\r\n").request.Method
			equal(t, name, got, want)
			equal(t, name+" is idempotent", got.Idempotent(), want != MethodConnect && want != MethodOther)
			equal(t, name+" is safe", got.Safe(), want == MethodGet || want == MethodHead || want == MethodSafe)
		}
	}
}

func TestOnlyWholeEmptyLinesAreSkippedBeforeARequest(t *testing.T) {
	for data, want := range map[string]int{"": 0, "GET": 0, "\r": 0, "\r\n": 2, "\n\r\n\nGET": 4, "\r\n\r": 2, "\r\r\n": 0, "\t\r\n": 0} {
		equal(t, "BlankLines of "+data, BlankLines([]byte(data)), want)
	}
}
