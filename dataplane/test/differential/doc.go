// Package differential plays a seeded plan of callers and servers directly, and then over each
// path through real proxies with no policy. Both sides must see the same on every path.
//
// A plan's direct outcome follows from the plan alone, never from speed. The proxies' timing is
// their own, so a seed may need several runs to fail again:
//
//	go test ./dataplane/test/differential -seed 100 -seeds 50
//	go test ./dataplane/test/differential -seed 117 -seeds 1 -count 20 -run '//service'
package differential
