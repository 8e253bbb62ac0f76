// Package wire holds what the test application and the tests that drive it
// must agree on.
package wire

import "time"

// The server's ports. Probes and control calls have their own, so that they are
// neither counted nor slowed.
const (
	TrafficPort = 8080
	ControlPort = 8081
)

// The further ports of a server that is asked for every protocol.
const (
	GRPCPort    = 8082
	GreeterPort = 8083 // speaks first, and then echoes
	HTTPSPort   = 8443
)

// Greeting is the first line on [GreeterPort].
func Greeting(pod, caller string) string { return pod + " greets " + caller + "\n" }

// PodHeader names, in every reply, the pod that made it.
const PodHeader = "X-Pod"

// MarkHeader is for a route to set in replies, so that a [Report] tells which route each request met.
const MarkHeader = "X-Mark"

// The soak's callers call while their folder has the file SoakSwitch, and then log SoakEnded.
const (
	SoakSwitch = "calling"
	SoakEnded  = "the last call has ended"
)

// A sweep calls these ports in turn, one after each pause.
const (
	FirstSweptPort = 20000
	SweptPorts     = 100
	SweepPause     = 700 * time.Millisecond
	SweepTimeout   = 8 * time.Second // which outlasts most of an absence of the controller
)

// Stats is what a server has seen since it started.
type Stats struct {
	Connections int `json:"connections"` // accepted
	Requests    int `json:"requests"`    // begun
	AtWork      int `json:"atWork"`      // begun and not finished
	PeakAtWork  int `json:"peakAtWork"`
}

// Report is the outcome of a run of load.
type Report struct {
	Requests    int            `json:"requests"`
	Connections int            `json:"connections"` // opened by the callers
	ByStatus    map[int]int    `json:"byStatus"`
	ByPod       map[string]int `json:"byPod"`
	Errors      map[string]int `json:"errors,omitempty"` // requests without a whole reply, by cause
	// ByMark is ByPod for each value of [MarkHeader].
	ByMark map[string]map[string]int `json:"byMark,omitempty"`
}

// Failed returns how many requests did not end in a whole reply of 200.
func (r Report) Failed() int {
	return r.Requests - r.ByStatus[200]
}

// Outcome is what became of one plain connection.
type Outcome struct {
	Received string `json:"received"`
	End      End    `json:"end"`
}

// End is how a connection ended: one of these, or the text of another error.
type End string

// The ends.
const (
	Closed   End = "closed"
	Refused  End = "refused" // connect failed
	Reset    End = "reset"
	TimedOut End = "timed out"
)
