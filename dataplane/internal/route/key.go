package route

import (
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/endpoints"
)

// hashKey is the hash of what a request is to be balanced by, or zero if it has no such thing. Every
// sidecar must get the same, in every release, so it is FNV-1a with no seed.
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
	hash := uint64(14695981039346656037)
	for i := range len(value) {
		hash = (hash ^ uint64(value[i])) * 1099511628211
	}
	return max(hash, 1)
}
