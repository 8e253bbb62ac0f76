package pool

// Kind is what a ticket needs of a connection.
type Kind uint8

// The kinds of ticket.
const (
	Exclusive Kind = iota // an HTTP/1.1 connection to itself
	Pipelined             // a place among pipelineDepth on an HTTP/1.1 connection
	Stream                // a stream on an HTTP/2 connection
	Tunnel                // a place among maxTunnels, and a connection that is no part of the pool
	Upgrade               // as Exclusive, and a place among maxTunnels in case it becomes one
	kinds
)

// OfLink is the kind of link that serves it.
func (k Kind) OfLink() Kind {
	if k == Upgrade {
		return Exclusive
	}
	return k
}

func (k Kind) mayTunnel() bool { return k == Tunnel || k == Upgrade }

type protocol uint8

const (
	http1 protocol = iota
	http2
	protocols
)

func (k Kind) protocol() protocol {
	if k == Stream {
		return http2
	}
	return http1
}
