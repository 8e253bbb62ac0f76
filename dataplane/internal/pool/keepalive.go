package pool

import "time"

const (
	// A close is believed for a hundred times its age, within these bounds. In a
	// full pool no connection gets the chance to outlive it, so only time can undo
	// a one-off, and the younger the close the more reuse it spoils.
	shortestMemory = time.Second
	longestMemory  = 10 * time.Minute
	// closeSlack covers timer granularity and a trip across the cluster.
	closeSlack = 2 * time.Millisecond
)

// idleLimit estimates how long an endpoint lets a connection sit idle. A
// request sent near that age crosses the endpoint's FIN on the wire, and if it
// is a POST nobody can tell whether it ran.
//
// The estimate is the youngest of the last few closes. Connections past it are
// passed over but left open, so if one of them lives on, that shows the close
// was a one-off.
type idleLimit struct {
	advertised time.Duration // by "Keep-Alive: timeout="
	closes     [4]idleClose
	next       uint8
	known      bool // some close is remembered
}

type idleClose struct {
	age     time.Duration
	expires time.Duration // zero for no close
}

// closed records that the endpoint closed a connection that was idle for age.
func (k *idleLimit) closed(now, age time.Duration) {
	k.closes[k.next] = idleClose{age, now + min(max(100*age, shortestMemory), longestMemory)}
	k.next = (k.next + 1) % uint8(len(k.closes))
	k.known = true
}

// survived forgets the closes that a connection idle for age has clearly outlived.
func (k *idleLimit) survived(now, age time.Duration) {
	k.known = false
	for i := range k.closes {
		c := &k.closes[i]
		if now >= c.expires || age > c.age*3/2+2*closeSlack {
			*c = idleClose{}
		} else {
			k.known = true
		}
	}
}

// risky reports whether a connection idle for age may be about to be closed.
func (k *idleLimit) risky(age time.Duration) bool {
	if k.advertised > 0 && near(age, k.advertised) {
		return true
	}
	if k.known {
		for _, c := range k.closes {
			if c.expires > 0 && near(age, c.age) {
				return true
			}
		}
	}
	return false
}

// near keeps a wide margin, because a close is always seen later than the
// endpoint's timer was due.
func near(age, limit time.Duration) bool { return age >= limit-limit/4-closeSlack }
