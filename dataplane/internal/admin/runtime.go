package admin

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
	"time"
)

// runtimeFigures is what the Go runtime says of itself.
type runtimeFigures struct {
	samples []metrics.Sample // as [runtimeSamples]
	gc      debug.GCStats    // without its history
}

var pauseQuantiles = [...]string{"0", "0.25", "0.5", "0.75", "1"}

// runtimeSums have the names that Prometheus's client library gives them, which dashboards
// for Go programs expect. Each adds up some of [runtime/metrics], which stops no loop to be read.
var runtimeSums = []struct {
	family
	of []string
}{
	{family{gauge, "go_goroutines", "", "Goroutines that exist."}, []string{"/sched/goroutines:goroutines"}},
	{family{gauge, "go_threads", "", "Threads that the runtime owns."}, []string{"/sched/threads/total:threads"}},
	{family{gauge, "go_sched_gomaxprocs_threads", "", "GOMAXPROCS."}, []string{"/sched/gomaxprocs:threads"}},
	{family{gauge, "go_gc_gogc_percent", "", "GOGC."}, []string{"/gc/gogc:percent"}},
	{family{gauge, "go_gc_gomemlimit_bytes", "", "GOMEMLIMIT."}, []string{"/gc/gomemlimit:bytes"}},
	{family{gauge, "go_memstats_next_gc_bytes", "", "The heap's size at which the next collection should end."}, []string{"/gc/heap/goal:bytes"}},
	{family{counter, "go_memstats_alloc_bytes_total", "", "Bytes ever allocated in the heap."}, []string{"/gc/heap/allocs:bytes"}},
	{family{counter, "go_memstats_mallocs_total", "", "Objects ever allocated in the heap."}, []string{"/gc/heap/allocs:objects", tinyObjects}},
	{family{counter, "go_memstats_frees_total", "", "Objects ever freed in the heap."}, []string{"/gc/heap/frees:objects", tinyObjects}},
	{family{gauge, "go_memstats_heap_objects", "", "Objects in the heap, garbage included."}, []string{"/gc/heap/objects:objects"}},
	{family{gauge, "go_memstats_alloc_bytes", "", "Bytes of objects in the heap, garbage included."}, []string{heapObjects}},
	{family{gauge, "go_memstats_heap_alloc_bytes", "", "The same as go_memstats_alloc_bytes."}, []string{heapObjects}},
	{family{gauge, "go_memstats_heap_inuse_bytes", "", "The heap's spans that hold objects."}, []string{heapObjects, heapUnused}},
	{family{gauge, "go_memstats_heap_idle_bytes", "", "The heap's spans that hold none."}, []string{heapFree, heapReleased}},
	{family{gauge, "go_memstats_heap_released_bytes", "", "Idle spans that were given back to the kernel."}, []string{heapReleased}},
	{family{gauge, "go_memstats_heap_sys_bytes", "", "All of the heap's spans."}, []string{heapObjects, heapUnused, heapFree, heapReleased}},
	{family{gauge, "go_memstats_stack_inuse_bytes", "", "Goroutines' stacks."}, []string{classes + "heap/stacks:bytes"}},
	{family{gauge, "go_memstats_stack_sys_bytes", "", "Goroutines' and threads' stacks."}, []string{classes + "heap/stacks:bytes", classes + "os-stacks:bytes"}},
	{family{gauge, "go_memstats_mspan_inuse_bytes", "", "Records of spans."}, []string{metadata + "mspan/inuse:bytes"}},
	{family{gauge, "go_memstats_mspan_sys_bytes", "", "Room for records of spans."}, []string{metadata + "mspan/inuse:bytes", metadata + "mspan/free:bytes"}},
	{family{gauge, "go_memstats_mcache_inuse_bytes", "", "Allocation caches."}, []string{metadata + "mcache/inuse:bytes"}},
	{family{gauge, "go_memstats_mcache_sys_bytes", "", "Room for allocation caches."}, []string{metadata + "mcache/inuse:bytes", metadata + "mcache/free:bytes"}},
	{family{gauge, "go_memstats_buck_hash_sys_bytes", "", "The profilers' table."}, []string{classes + "profiling/buckets:bytes"}},
	{family{gauge, "go_memstats_gc_sys_bytes", "", "The collector's own records."}, []string{metadata + "other:bytes"}},
	{family{gauge, "go_memstats_other_sys_bytes", "", "The runtime's other memory."}, []string{classes + "other:bytes"}},
	{family{gauge, "go_memstats_sys_bytes", "", "All that the runtime has mapped for use."}, []string{classes + "total:bytes"}},
}

const (
	tinyObjects  = "/gc/heap/tiny/allocs:objects"
	classes      = "/memory/classes/"
	metadata     = classes + "metadata/"
	heapObjects  = classes + "heap/objects:bytes"
	heapUnused   = classes + "heap/unused:bytes"
	heapFree     = classes + "heap/free:bytes"
	heapReleased = classes + "heap/released:bytes"
)

// runtimeSamples names what [runtimeMetrics] show.
var runtimeMetrics, runtimeSamples = describeRuntime()

func describeRuntime() (all []metric[runtimeFigures], samples []metrics.Sample) {
	for _, sum := range runtimeSums {
		first := len(samples)
		for _, name := range sum.of {
			samples = append(samples, metrics.Sample{Name: name})
		}
		all = append(all, metric[runtimeFigures]{sum.family, func(to *lines, r *runtimeFigures) {
			var total uint64
			for i := range sum.of {
				total += r.samples[first+i].Value.Uint64()
			}
			to.value(float64(total))
		}})
	}
	return append(all, []metric[runtimeFigures]{
		{
			family{gauge, "go_info", "version", "Always 1."},
			func(to *lines, _ *runtimeFigures) { to.labelled(runtime.Version(), 1) },
		},
		{
			family{gauge, "go_memstats_last_gc_time_seconds", "", "When the last collection ended."},
			func(to *lines, r *runtimeFigures) { to.value(time.Duration(r.gc.LastGC.UnixNano()).Seconds()) },
		},
		{
			family{summary, "go_gc_duration_seconds", "quantile", "How long collections stopped the program."},
			func(to *lines, r *runtimeFigures) {
				for i, quantile := range pauseQuantiles {
					to.labelled(quantile, r.gc.PauseQuantiles[i].Seconds())
				}
				to.totals(r.gc.PauseTotal.Seconds(), float64(r.gc.NumGC))
			},
		},
	}...), samples
}

// collections is kept between scrapes, since the room for its history is 11 KB.
var collections struct {
	sync.Mutex
	debug.GCStats
}

func readRuntime() *runtimeFigures {
	r := &runtimeFigures{samples: slices.Clone(runtimeSamples)}
	metrics.Read(r.samples)
	collections.Lock()
	defer collections.Unlock()
	collections.PauseQuantiles = make([]time.Duration, len(pauseQuantiles))
	debug.ReadGCStats(&collections.GCStats)
	r.gc = collections.GCStats
	r.gc.Pause, r.gc.PauseEnd = nil, nil
	return r
}
