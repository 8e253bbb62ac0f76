//go:build linux && e2e

package fidelity

const (
	okLine     = "HTTP/1.1 200 OK\r\n"
	sizedHello = "Content-Length: 5\r\n\r\nhello"
	coding     = "Transfer-Encoding: chunked\r\n"
	inChunks   = okLine + coding + "\r\n"
	helloChunk = "5\r\nhello\r\n"
	lastChunk  = "0\r\n\r\n"
	chunks     = helloChunk + lastChunk
)

func withLine(line string) string    { return line + "\r\n" + sizedHello }
func withField(line string) string   { return okLine + line + "\r\n" + sizedHello }
func withLength(value string) string { return okLine + "Content-Length:" + value + "\r\n\r\nhello" }
func withCoding(value string) string {
	return okLine + "Transfer-Encoding:" + value + "\r\n\r\n" + chunks
}
func withSize(line string) string    { return inChunks + line + "hello\r\n" + lastChunk }
func withTrailer(line string) string { return inChunks + helloChunk + "0\r\n" + line + "\r\n\r\n" }

// oddReplies are unusual, but every reader that takes them finds the same end.
var oddReplies = map[string]string{
	"empty reason":                 withLine("HTTP/1.1 200 "),
	"two spaces before the reason": withLine("HTTP/1.1 200  OK"),
	"Latin-1 reason":               withLine("HTTP/1.1 200 Caf\xe9"),
	"version 1.2":                  withLine("HTTP/1.2 200 OK"),
	"status 999":                   withLine("HTTP/1.1 999 OK"),
	"brackets in a name":           withField("a[b]: c"),
	"control byte in a value":      withField("A: b\x01c"),
	"length with zeros":            withLength(" 000000000000000000000005"),
	"length with spaces":           withLength("   5  "),
	"length with tabs":             withLength("\t5\t"),
	"upper-case chunked":           withCoding(" CHUNKED"),
	"size with zeros":              withSize("0005\r\n"),
	"size with many zeros":         withSize("000000000000000000005\r\n"),
	"size and a space":             withSize("5 \r\n"),
	"size and a tab":               withSize("5\t\r\n"),
	"empty extension":              withSize("5;\r\n"),
	"spaces in an extension":       withSize("5 ; a = b\r\n"),
	"UTF-8 in a quoted extension":  withSize("5;a=\"é\"\r\n"),
	"open quote in an extension":   withSize("5;a=\"b\r\n"),
	"length in a trailer":          withTrailer("Content-Length: 5"),
	"unasked 100":                  "HTTP/1.1 100 Continue\r\n\r\n" + okLine + sizedHello,
	"100 in HTTP/1.0":              "HTTP/1.0 100 Continue\r\n\r\n" + okLine + sizedHello,
	"205 with a body":              withLine("HTTP/1.1 205 Reset Content"),
}

// sloppyReplies have an end that the clients and the proxy all find, or else the client gives up.
var sloppyReplies = map[string]string{
	"no reason":                          withLine("HTTP/1.1 200"),
	"two spaces before the status":       withLine("HTTP/1.1  200 OK"),
	"tab before the status":              withLine("HTTP/1.1\t200 OK"),
	"tab before the reason":              withLine("HTTP/1.1 200\tOK"),
	"no space before the reason":         withLine("HTTP/1.1 200OK"),
	"NUL in the reason":                  withLine("HTTP/1.1 200 O\x00K"),
	"control byte in the reason":         withLine("HTTP/1.1 200 O\x01\x7fK"),
	"CR in the reason":                   withLine("HTTP/1.1 200 O\rK"),
	"two CRs after the reason":           withLine("HTTP/1.1 200 OK\r"),
	"indented status line":               withLine(" HTTP/1.1 200 OK"),
	"CR first":                           withLine("\rHTTP/1.1 200 OK"),
	"lower-case version":                 withLine("http/1.1 200 OK"),
	"version 0.9":                        withLine("HTTP/0.9 200 OK"),
	"version 1.10":                       withLine("HTTP/1.10 200 OK"),
	"version 1.x":                        withLine("HTTP/1.x 200 OK"),
	"version 1":                          withLine("HTTP/1 200 OK"),
	"version 2":                          withLine("HTTP/2 200 OK"),
	"version 2.0":                        withLine("HTTP/2.0 200 OK"),
	"version 3.0":                        withLine("HTTP/3.0 200 OK"),
	"status 0200":                        withLine("HTTP/1.1 0200 OK"),
	"status +200":                        withLine("HTTP/1.1 +200 OK"),
	"status 404.1":                       withLine("HTTP/1.1 404.1 No"),
	"no colon, last":                     okLine + "Content-Length: 5\r\noops\r\n\r\nhello",
	"no name":                            withField(": a"),
	"indented first field":               withField(" A: b"),
	"folded line":                        withField("A: b\r\n c"),
	"folded empty value":                 withField("A:\r\n b"),
	"line of spaces":                     withField("A: b\r\n "),
	"NUL in a value":                     withField("A: b\x00c"),
	"bare LFs":                           "HTTP/1.1 200 OK\nContent-Length: 5\n\nhello",
	"bare LF after the status":           "HTTP/1.1 200 OK\n" + sizedHello,
	"bare LF for a blank line":           okLine + "Content-Length: 5\r\n\nhello",
	"length with a plus":                 withLength(" +5"),
	"length, then a fold":                withLength(" 5\r\n "),
	"short length":                       withLength(" 3"),
	"same length twice":                  withField("Content-Length: 5"),
	"chunked in HTTP/1.0":                "HTTP/1.0 200 OK\r\n" + coding + "\r\n" + chunks,
	"chunked in HTTP/1.0, kept alive":    "HTTP/1.0 200 OK\r\nConnection: keep-alive\r\n" + coding + "\r\n" + chunks,
	"chunked in two fields":              okLine + coding + coding + "\r\n" + chunks,
	"chunked, then empty":                okLine + coding + "Transfer-Encoding:\r\n\r\n" + chunks,
	"length, then chunked":               okLine + "Content-Length: 5\r\n" + coding + "\r\n" + chunks,
	"chunked, then a length":             okLine + coding + "Content-Length: 5\r\n\r\n" + chunks,
	"two lengths and chunked":            okLine + "Content-Length: 5\r\nContent-Length: 5\r\n" + coding + "\r\n" + chunks,
	"size and a bare LF":                 withSize("5\n"),
	"size and two CRs":                   withSize("5\r\r\n"),
	"NUL in an extension":                withSize("5;a\x00\r\n"),
	"control byte in a quoted extension": withSize("5;a=\"\x01\"\r\n"),
	"DEL in a quoted extension":          withSize("5;a=\"\x7f\"\r\n"),
	"escaped DEL in an extension":        withSize("5;a=\"\\\x7f\"\r\n"),
	"bare LFs in chunks":                 inChunks + "5\nhello\n0\n\n",
	"bare LF after a chunk":              inChunks + "5\r\nhello\n" + lastChunk,
	"bare LF after the last chunk":       inChunks + helloChunk + "0\n\r\n",
	"bare LF at the end":                 inChunks + helloChunk + "0\r\n\n",
	"CRLF after the end":                 inChunks + chunks + "\r\n",
	"last chunk twice":                   inChunks + chunks + lastChunk,
	"trailer with no colon":              withTrailer("oops"),
	"trailer with no name":               withTrailer(": a"),
	"space in a trailer's name":          withTrailer("Two words: a"),
	"space before a trailer's colon":     withTrailer("A : b"),
	"folded trailer":                     withTrailer("A: b\r\n c"),
	"folded empty trailer":               withTrailer("A:\r\n b"),
	"control byte in a trailer":          withTrailer("A: b\x01"),
	"DEL in a trailer":                   withTrailer("A: b\x7f"),
	"bare LF in a trailer":               withTrailer("A: b\nC: d"),
	"100 with a length":                  "HTTP/1.1 100 Continue\r\nContent-Length: 5\r\n\r\n" + okLine + sizedHello,
	"100 with chunked":                   "HTTP/1.1 100 Continue\r\n" + coding + "\r\n" + okLine + sizedHello,
	"100 with no colon":                  "HTTP/1.1 100 Continue\r\noops\r\n\r\n" + okLine + sizedHello,
	"204 with a body":                    withLine("HTTP/1.1 204 No Content"),
	"204 with a length":                  "HTTP/1.1 204 No Content\r\nContent-Length: 5\r\n\r\n",
	"204 with a bad length":              "HTTP/1.1 204 No Content\r\nContent-Length: -1\r\n\r\n",
	"204 with a last chunk":              "HTTP/1.1 204 No Content\r\n" + coding + "\r\n" + lastChunk,
	"204 with chunks":                    "HTTP/1.1 204 No Content\r\n" + coding + "\r\n" + chunks,
	"304 with a body":                    withLine("HTTP/1.1 304 Not Modified"),
	"304 with a last chunk":              "HTTP/1.1 304 Not Modified\r\n" + coding + "\r\n" + lastChunk,
	"HEAD with a body":                   okLine + sizedHello,
	"HEAD with chunks":                   inChunks + chunks,
	"HEAD with a bad length":             okLine + "Content-Length: -1\r\n\r\n",
}

// unframedReplies have an end that some client finds, and the proxy does not.
var unframedReplies = map[string]string{
	"status 000":          withLine("HTTP/1.1 000 OK"),
	"status 099":          withLine("HTTP/1.1 099 OK"),
	"folded length":       withLength("\r\n 5"),
	"longer length last":  withField("Content-Length: 3"),
	"shorter length last": okLine + "Content-Length: 5\r\nContent-Length: 3\r\n\r\nhello",
	"indented size":       withSize(" 5\r\n"),
	"size with a plus":    withSize("+5\r\n"),
	"size with 0x":        withSize("0x5\r\n"),
}

// closingReplies would keep some client or the proxy waiting, if their server did not close.
var closingReplies = map[string]string{
	"no space before the status":      withLine("HTTP/1.1200 OK"),
	"no status":                       withLine("HTTP/1.1"),
	"word for a status":               withLine("HTTP/1.1 OK"),
	"status 20":                       withLine("HTTP/1.1 20 OK"),
	"status 2000":                     withLine("HTTP/1.1 2000 OK"),
	"status line twice":               withField("HTTP/1.1 200 OK"),
	"no colon":                        withField("oops"),
	"space in a name":                 withField("Two words: a"),
	"UTF-8 name":                      withField("é: a"),
	"control byte in a name":          withField("a\x01: b"),
	"space before a colon":            withField("A : b"),
	"CR in a value":                   withField("A: b\rc"),
	"CR before a length":              okLine + "A: b\r" + sizedHello,
	"two CRs after a value":           withField("A: b\r"),
	"LF CR":                           "HTTP/1.1 200 OK\n\rContent-Length: 5\n\r\n\rhello",
	"two CRs for a blank line":        okLine + "Content-Length: 5\r\n\r\r\nhello",
	"no blank line":                   okLine + "Content-Length: 0\r\n",
	"no blank line before a body":     okLine + "Content-Length: 5\r\nhello",
	"only a status line":              okLine,
	"unended field":                   okLine + "A: b",
	"negative length":                 withLength(" -1"),
	"empty length":                    withLength(""),
	"word for a length":               withLength(" five"),
	"length with a unit":              withLength(" 5 bytes"),
	"length with a point":             withLength(" 5.0"),
	"length in hex":                   withLength(" 0x5"),
	"huge length":                     withLength(" 99999999999999999999"),
	"list of equal lengths":           withLength(" 5, 5"),
	"list of lengths":                 withLength(" 3, 5"),
	"long length":                     withLength(" 9"),
	"space before the length's colon": okLine + "Content-Length : 5\r\n\r\nhello",
	"identity in HTTP/1.0":            "HTTP/1.0 200 OK\r\nTransfer-Encoding: identity\r\n\r\nhello",
	"chunked twice in a list":         withCoding(" chunked, chunked"),
	"chunked, then identity":          okLine + coding + "Transfer-Encoding: identity\r\n\r\n" + chunks,
	"chunked, identity":               withCoding(" chunked, identity"),
	"identity, chunked":               withCoding(" identity, chunked"),
	"chunked and a comma":             withCoding(" chunked,"),
	"chunked and a space":             withCoding(" chunked "),
	"chunked and a tab":               withCoding(" chunked\t"),
	"chunked with a parameter":        withCoding(" chunked;a=b"),
	"folded chunked":                  withCoding("\r\n chunked"),
	"unknown coding":                  withCoding(" other"),
	"space before the coding's colon": okLine + "Transfer-Encoding : chunked\r\n\r\n" + chunks,
	"identity and a length":           withField("Transfer-Encoding: identity"),
	"empty coding and a length":       withField("Transfer-Encoding:"),
	"chunked, but no chunks":          inChunks + "hello\r\n",
	"size and a word":                 withSize("5 x\r\n"),
	"blank line before a size":        withSize("\r\n5\r\n"),
	"no CRLF after a chunk":           inChunks + "5\r\nhello" + lastChunk,
	"long chunk":                      withSize("3\r\n"),
	"no last CRLF":                    inChunks + helloChunk + "0\r\n",
	"no last chunk":                   inChunks + helloChunk,
	"unasked 101":                     "HTTP/1.1 101 Switching Protocols\r\n\r\nhello",
	"unasked upgrade":                 "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: x\r\n\r\nhello",
	"unasked 101, then 200":           "HTTP/1.1 101 Switching Protocols\r\n\r\n" + okLine + sizedHello,
	"204 with chunked":                "HTTP/1.1 204 No Content\r\n" + coding + "\r\n",
	"304 with chunked":                "HTTP/1.1 304 Not Modified\r\n" + coding + "\r\n",
}

// notReplies lack a whole first line that begins with "HTTP/".
var notReplies = map[string]string{
	"byte order mark":     withLine("\xef\xbb\xbfHTTP/1.1 200 OK"),
	"no version":          withLine("HTTP 200 OK"),
	"ICY":                 withLine("ICY 200 OK"),
	"RTSP":                withLine("RTSP/1.0 200 OK"),
	"no head":             "hello\r\n",
	"bare CRs":            "HTTP/1.1 200 OK\rContent-Length: 5\r\rhello",
	"unended status line": "HTTP/1.1 200 OK",
}
