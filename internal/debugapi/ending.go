package debugapi

// The values of [Event.Outcome].
const (
	Completed = "completed"
	Refused   = "refused"
	Broken    = "broken"
	Abandoned = "abandoned"
	Opened    = "opened"
)

// ProtocolTCP is the [Event.Protocol] of a connection that never spoke HTTP.
const ProtocolTCP = "tcp"

// Ending is as much of an exchange as says whether it has failed. A sidecar's counts and
// a tap's filter both go by it, and so agree.
type Ending struct {
	Status   int  // zero if the caller got none
	HTTP     bool // so the caller expected a status
	HasCause bool // the proxy itself failed the exchange
	Broken   bool // the reply broke off, or the endpoint reset the tunnel
}

// Failed reports that the caller got a failure, part of a reply, or no answer.
func (e Ending) Failed() bool {
	return e.HasCause || e.Broken || e.Status >= 500 || e.HTTP && e.Status == 0
}
