package debugapi

// Measured is how long an endpoint has taken from a request to its reply's head. Unlike
// the balancer's estimate it does not fade. A wait that was cut short counts for as long as it lasted.
type Measured struct {
	Count   uint64  `json:"count"`
	Seconds float64 `json:"seconds"` // the sum
	// Buckets are those that have any.
	Buckets []Bucket `json:"buckets"`
	// Recent has the last few replies, in the order that their requests were sent.
	Recent []Reply `json:"recent"`
}

// Bucket counts the replies that took longer than the bucket before it allows.
type Bucket struct {
	// UpTo is zero for no limit.
	UpTo  float64 `json:"upTo,omitempty"`
	Count uint64  `json:"count"`
}

// Reply is one measurement.
type Reply struct {
	// Age is the time since the request was sent.
	Age     float64 `json:"age"`
	Latency float64 `json:"latency"`
}

// Port is one of the pod's own, as its callers have found it.
type Port struct {
	Port     uint16   `json:"port"`
	Measured Measured `json:"measured"`
}
