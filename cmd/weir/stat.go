package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/stat"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
)

type statOptions struct {
	*options
	all, watch, pods bool
	selector         string
	interval         time.Duration
}

func statCommand(o *options) *cobra.Command {
	s := &statOptions{options: o}
	cmd := &cobra.Command{
		Use:   "stat",
		Short: "Show the rate, success and latency of each service that the namespace's pods call",
		Long: "Show the rate, success and latency of each service that the namespace's pods call.\n" +
			"It reads their sidecars' metrics twice, an interval apart, and needs no Prometheus.",
		Example:           "  weir stat -n shop --watch\n  weir stat -n shop --pods -l app=cart",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, _ []string) error { return s.run(cmd) },
	}
	flags := cmd.Flags()
	flags.BoolVarP(&s.all, "all-namespaces", "A", false, "Read the sidecars of every namespace")
	flags.StringVarP(&s.selector, "selector", "l", "", "Read only the sidecars of pods with these `LABELS`")
	flags.BoolVar(&s.pods, "pods", false, "Show what each pod serves, in place of what the pods call")
	flags.BoolVarP(&s.watch, "watch", "w", false, "Print a new table after each interval, until interrupted")
	flags.DurationVar(&s.interval, "interval", 5*time.Second, "How long to measure for")
	return cmd
}

func (s *statOptions) run(cmd *cobra.Command) error {
	if s.interval < time.Second {
		return usageError{fmt.Errorf("--interval: %s is not valid: want at least 1s", s.interval)}
	}
	client, namespace, err := s.connect()
	if err != nil {
		return err
	}
	if s.all {
		namespace = ""
	}
	ctx := cmd.Context()
	before, err := s.sample(ctx, client, namespace)
	if err != nil {
		return err
	}
	for {
		select {
		case <-time.After(s.interval):
		case <-ctx.Done():
		}
		after, err := s.sample(ctx, client, namespace)
		switch {
		case s.watch && ctx.Err() != nil:
			return nil //nolint:nilerr // that is how a watch ends
		case s.watch && err != nil:
			note(cmd, "%v", err)
			continue
		case err != nil:
			return err
		}
		report := statReport{Time: time.Now(), Rows: stat.Rows(before.samples, after.samples), Unreachable: map[string]string{}, options: s}
		maps.Copy(report.Unreachable, before.unreachable)
		maps.Copy(report.Unreachable, after.unreachable)
		if err := show(s.options, cmd, report); err != nil {
			return err
		}
		for _, pod := range slices.Sorted(maps.Keys(report.Unreachable)) {
			note(cmd, "%s is left out: %s", pod, report.Unreachable[pod])
		}
		before = after
		if s.watch {
			continue
		}
		if len(report.Unreachable) > 0 {
			return problemError{errors.New("not every sidecar could be read")}
		}
		return nil
	}
}

// round is one reading of all the sidecars, by their pods' names.
type round struct {
	samples     map[string]*stat.Sample
	unreachable map[string]string
}

func (s *statOptions) sample(ctx context.Context, client *cluster.Client, namespace string) (round, error) {
	r := round{map[string]*stat.Sample{}, map[string]string{}}
	pods, err := client.MeshedPods(ctx, namespace, s.selector)
	if err != nil {
		return r, err
	}
	if len(pods) == 0 {
		return r, fmt.Errorf("found no running pod with a sidecar in namespace %s: see -n, -A and -l", cmp.Or(namespace, "*"))
	}
	var mu sync.Mutex
	errs := client.Scrape(ctx, pods, func(i int, m cluster.Metrics) {
		pod, now := &pods[i], time.Now()
		mu.Lock()
		defer mu.Unlock()
		if s.pods {
			r.samples[cluster.Name(pod)] = stat.Inbound(m, now, pod.Namespace, pod.Name)
		} else {
			r.samples[cluster.Name(pod)] = stat.Outbound(m, now)
		}
	})
	if len(r.samples) == 0 {
		return r, fmt.Errorf("no sidecar could be read; pod %s: %w", cluster.Name(&pods[0]), errs[0])
	}
	for i, err := range errs {
		if err != nil {
			r.unreachable[cluster.Name(&pods[i])] = err.Error()
		}
	}
	return r, nil
}

type statReport struct {
	Time        time.Time         `json:"time"`
	Rows        []stat.Row        `json:"rows"`
	Unreachable map[string]string `json:"unreachable"`

	options *statOptions
}

func (r statReport) String() string {
	var out strings.Builder
	if r.options.watch {
		out.WriteString("\n" + r.Time.Format(time.TimeOnly) + "\n")
	}
	if len(r.Rows) == 0 {
		return out.String() + "These sidecars have carried no such traffic.\n"
	}
	rows := [][]string{{"NAMESPACE", "SERVICE", "REQ/S", "SUCCESS", "P50", "P95", "P99", "RETRY/S", "TCP/S", "WAITING", "EJECTED", "ERRORS/S"}}
	if r.options.pods {
		rows[0][1] = "POD"
	}
	rate := func(n float64) string { return strconv.FormatFloat(n, 'f', 1, 64) }
	percent := func(n float64) string { return strconv.FormatFloat(100*n, 'f', 2, 64) + "%" }
	known := func(n *float64, format func(float64) string) string {
		if n == nil {
			return ""
		}
		return format(*n)
	}
	for _, row := range r.Rows {
		var causes []string
		for _, cause := range slices.Sorted(maps.Keys(row.Errors)) {
			causes = append(causes, cause+"="+rate(row.Errors[cause]))
		}
		rows = append(rows, []string{
			row.Namespace, row.Name + ":" + strconv.Itoa(row.Port), rate(row.Requests), known(row.Success, percent),
			known(row.P50, term.Seconds), known(row.P95, term.Seconds), known(row.P99, term.Seconds),
			rate(row.Retries), rate(row.Tunnels), strconv.Itoa(row.Waiting), strconv.Itoa(row.Ejected), strings.Join(causes, " "),
		})
	}
	term.Table(&out, "", rows)
	return out.String()
}
