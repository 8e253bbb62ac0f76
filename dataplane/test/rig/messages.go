package rig

import "fmt"

// Get is a GET request for /name.
func Get(name string) string { return "GET /" + name + " HTTP/1.1\r\nHost: test\r\n\r\n" }

// Post is a POST request for /name, whose body is name.
func Post(name string) string {
	return fmt.Sprintf("POST /%s HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%[1]s", name, len(name))
}

// Reply is a reply with a sized body. Each of fields is a line without its ending.
func Reply(status int, body string, fields ...string) string {
	head := fmt.Sprintf("HTTP/1.1 %d Status\r\nContent-Length: %d\r\n", status, len(body))
	for _, field := range fields {
		head += field + "\r\n"
	}
	return head + "\r\n" + body
}

// OK is a 200 reply.
func OK(body string) string { return Reply(200, body) }

// Relay has p send text, and expects it at to.
func (p *Peer) Relay(text string, to *Peer) {
	p.rig.t.Helper()
	p.Send(text)
	to.Expect(text)
}
