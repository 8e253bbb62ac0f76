package stats

import (
	"testing"
	"time"
)

func TestRequestsAreCountedByStatusClass(t *testing.T) {
	for status, want := range map[int]string{0: "none", 101: "1xx", 200: "2xx", 299: "2xx", 304: "3xx", 431: "4xx", 503: "5xx", 999: "5xx"} {
		var s Traffic
		s.Requests.Count(status)
		for i, class := range StatusClasses {
			if (s.Requests[i] == 1) != (class == want) {
				t.Errorf("status %d: %d in %s, want it in %s", status, s.Requests[i], class, want)
			}
		}
	}
}

func TestBucketIncludesItsUpperBound(t *testing.T) {
	for i, bound := range Bounds {
		var got, want Histogram
		got.Observe(bound)
		got.Observe(bound + 1)
		want.Buckets[i], want.Buckets[i+1] = 1, 1
		if got.Buckets != want.Buckets {
			t.Errorf("%v and just over it gave %v", bound, got.Buckets)
		}
	}
}

func TestAddingLoopsGivesWhatOneLoopWouldHaveCounted(t *testing.T) {
	var sum, single Traffic
	for _, d := range []time.Duration{250 * time.Millisecond, time.Minute} {
		var loop Traffic
		for _, s := range []*Traffic{&loop, &single} {
			for _, counts := range [][]uint64{s.Counts[:], s.Requests[:], s.Errors[:]} {
				for i := range counts {
					counts[i] += uint64(len(counts) + i)
				}
			}
			s.Latency.Observe(d)
			s.QueueWait.Observe(2 * d)
		}
		sum.Add(&loop)
	}
	if sum != single || sum.Latency.Seconds != 60.25 {
		t.Errorf("got %+v, want %+v, with 60.25 s of latency", sum, single)
	}
}
