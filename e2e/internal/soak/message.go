package soak

import (
	"fmt"
	"strings"
	"time"
)

// Protocol is a kind of traffic.
type Protocol string

// The protocols. Overload is HTTP/1.1 that brings more work than its bounds allow.
const (
	HTTP      Protocol = "HTTP/1.1"
	GRPC      Protocol = "gRPC"
	WebSocket Protocol = "WebSocket"
	TCP       Protocol = "TCP"
	Overload  Protocol = "overload"
)

// Protocols lists them all.
func Protocols() []Protocol { return []Protocol{HTTP, GRPC, WebSocket, TCP, Overload} }

// Ports says where each protocol is served.
type Ports map[Protocol]int

// PodPorts returns those of a pod.
func PodPorts() Ports {
	return Ports{HTTP: 8080, WebSocket: 8081, GRPC: 8082, TCP: 8083, Overload: 8084}
}

// The bounds on [Overload] that the test asks the mesh for, and that servers check.
// With two calling pods, each is the lower one at times.
const (
	CallerBound = 4
	PodBound    = 6
)

// Every other request of [Overload] takes slowWork, which nobody waits for.
const (
	slowWork         = time.Second
	overloadPatience = 400 * time.Millisecond
)

// maxMessage is above the largest that is sent.
const maxMessage = 1 << 20

// message is one request, and its text is the reply that it must get.
type message struct {
	pod      string
	protocol Protocol
	number   int
}

func (m message) id() string { return fmt.Sprintf("%s:%s:%d", m.pod, m.protocol, m.number) }

// text repeats the id, so that any part of it can be told from another message's.
// Some texts span several buffers, and a few are more than the proxy holds for a retry.
func (m message) text() string {
	size := 1
	switch {
	case m.protocol == Overload: // a short reply leaves only once its handler has returned, so no server counts it as at work
	case m.number%101 == 0:
		size = 100 << 10
	case m.number%11 == 0:
		size = 20 << 10
	}
	word := m.id() + " "
	return strings.Repeat(word, size/len(word)+1)
}

func idOf(text string) string {
	id, _, _ := strings.Cut(text, " ")
	return id
}
