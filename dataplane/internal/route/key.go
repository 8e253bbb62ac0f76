package route

import (
	"github.com/weirmesh/weir/dataplane/internal/balance"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

// hashKey is the hash of what a request is to be balanced by, or zero if it has no such thing.
// Repeated headers count together, and of several cookies with the name, the first.
func hashKey(balancer *endpoints.BalancerPolicy, head *message.Head) uint64 {
	var value string
	switch {
	case balancer.Algorithm != endpoints.ConsistentHash:
	case balancer.HashHeader != "":
		value, _ = head.Header(balancer.HashHeader)
	case balancer.HashCookie != "":
		value, _ = head.Cookie(balancer.HashCookie)
	}
	if value == "" {
		return 0
	}
	return max(balance.Hash(value), 1)
}
