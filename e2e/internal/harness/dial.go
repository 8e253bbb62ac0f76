package harness

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// Dial describes plain connections, which send some text and read to their end.
type Dial struct {
	Address   string
	Send      string
	Padding   int  // letters that follow Send
	UDP       bool // one datagram each way
	HalfClose bool
	Listen    bool          // send nothing until the server has spoken
	AsSidecar string        // a certificate and key, in PEM, to shake hands with
	Copies    int           // held at once; 1 unless set
	Timeout   time.Duration // 10 s unless set
}

// Args returns the test application's command, which prints a list of [wire.Outcome].
func (d Dial) Args() []string {
	return []string{
		"dial",
		"-address", d.Address,
		"-send", d.Send,
		"-padding", strconv.Itoa(d.Padding),
		"-udp=" + strconv.FormatBool(d.UDP),
		"-half-close=" + strconv.FormatBool(d.HalfClose),
		"-listen=" + strconv.FormatBool(d.Listen),
		"-as-sidecar", d.AsSidecar,
		"-copies", strconv.Itoa(cmp.Or(d.Copies, 1)),
		"-timeout", cmp.Or(d.Timeout, 10*time.Second).String(),
	}
}

// Dial makes the connections from the pod, and returns the outcome of each.
func (p *Pod) Dial(d Dial) (outcomes []wire.Outcome) {
	p.ns.cluster.t.Helper()
	p.ns.cluster.must(json.Unmarshal([]byte(p.Exec(append([]string{appProgram}, d.Args()...)...)), &outcomes))
	return outcomes
}
