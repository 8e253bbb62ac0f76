package http2

import "time"

const (
	// burst is how many frames that carry nothing a peer may send at once.
	burst = 1000
	// frameCost is how long the budget takes to regain one of them.
	frameCost = 10 * time.Millisecond
	// earning allows for the PING with which gRPC follows data, and a reset.
	earning = 2
	// lateFrames may cross a reset: a head, trailers and the peer's own reset.
	lateFrames = 3
	// maxLate allows that for ten thousand streams that are reset at once.
	maxLate = 10000 * lateFrames
)

// Budget tells a flood from traffic (§10.5). Frames that move no message spend
// it; time and frames that do move one earn it back. The zero value is full.
type Budget struct {
	full time.Duration // when it will be whole again
	late int           // frames that may be on their way for streams that we have reset
}

// ErrFlood is what overspending comes to.
var ErrFlood = &Error{EnhanceYourCalm, "too many frames that carry nothing"}

// Spend pays for frames, and returns [ErrFlood] if they were too many.
func (b *Budget) Spend(now time.Duration, frames int) *Error {
	b.full = max(b.full, now) + time.Duration(frames)*frameCost
	if b.full-now > burst*frameCost {
		return ErrFlood
	}
	return nil
}

// Earn counts a frame that moved a message.
func (b *Budget) Earn() { b.full -= earning * frameCost }

// ExpectLate follows our reset of an open stream, whose peer may not know yet (§5.1).
func (b *Budget) ExpectLate() { b.late = min(b.late+lateFrames, maxLate) }

// SpendLate pays for a frame of a closed stream, unless it was to be expected.
func (b *Budget) SpendLate(now time.Duration) *Error {
	if b.late == 0 {
		return b.Spend(now, 1)
	}
	b.late--
	return nil
}
