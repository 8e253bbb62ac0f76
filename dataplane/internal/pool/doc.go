// Package pool keeps the accounts of a backend's connections. It decides which
// endpoint and which connection a request gets, who waits, and who is refused.
// It touches no socket, and takes time as an argument.
//
// A [Pool] is one backend's. It has one host per endpoint, and a [Set] for each address that
// leads to it. A request holds a [Ticket], which when granted is a slot on a
// [Link], the pool's entry for one connection:
//
//	dialing ── Connected ──▶ active ◀── granted / last Release ──▶ idle ──▶ closing
//	   └───────────────────────┴───────────── Closed ──────────────┴───────────┘
//
// A link counts against its endpoint's bound from before the dial until after
// its close, whichever loop it is on.
//
// A [Caller] is the connection that a request came on. sharing.go says which
// links pass from one to another. All pools share the proxy's one [Capacity].
//
// All methods are safe for concurrent use. They take the backend's one mutex,
// which with a single loop nobody else wants. [Ticket.Notify] and
// [Owner.Evict] are called with it held, and may only post to a loop.
package pool
