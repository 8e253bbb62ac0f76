package endpoints

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Setting is one policy field as a user wrote it. Files, ServicePolicies and
// chart values all reduce to settings, so they share one validation.
type Setting struct {
	Field string // such as "pool.maxConnections"
	Value string // such as "10" or "250ms"; a list is joined with commas
}

// SettingError is a setting that is not valid.
type SettingError struct {
	Setting
	// Want describes the valid values. It is empty when there is no such field.
	Want string
}

func (e *SettingError) Error() string {
	if e.Want == "" {
		return fmt.Sprintf("%q is not a policy field", e.Field)
	}
	return fmt.Sprintf("%s: %q is not valid: want %s", e.Field, e.Value, e.Want)
}

// NewPolicy applies settings to the defaults, a later one overriding an
// earlier. The error joins a [*SettingError] for each that is not valid; the
// policy is usable even then and holds all the others.
//
// Valid settings never conflict, whichever layers they come from: maxIdle is
// lowered to maxConnections, and maxDuration is raised to baseDuration.
func NewPolicy(settings ...Setting) (Policy, error) {
	p := defaultPolicy()
	fields := p.fields()
	var errs []error
	for _, s := range settings {
		i := slices.IndexFunc(fields, func(f field) bool { return f.name == s.Field })
		if i < 0 {
			errs = append(errs, &SettingError{Setting: s})
		} else if !fields[i].set(s.Value) {
			errs = append(errs, &SettingError{Setting: s, Want: fields[i].want})
		}
	}
	if p.Pool.MaxIdle == unset || p.Pool.MaxIdle > p.Pool.MaxConnections {
		p.Pool.MaxIdle = p.Pool.MaxConnections
	}
	p.Ejection.MaxDuration = max(p.Ejection.MaxDuration, p.Ejection.BaseDuration)
	return p, errors.Join(errs...)
}

// Settings is the whole policy as [NewPolicy] takes it. It finds each value by
// its name, which is the path of its Go field but for letter case, so that a new
// setting cannot be left out.
func (p *Policy) Settings() []Setting {
	var settings []Setting
	for _, f := range p.fields() {
		value := reflect.ValueOf(*p)
		for part := range strings.SplitSeq(f.name, ".") {
			value = value.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, part) })
		}
		settings = append(settings, Setting{f.name, strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")})
	}
	return settings
}

// field parses one setting into its place. set changes nothing when it fails.
type field struct {
	name string
	want string
	set  func(value string) bool
}

const (
	maxCount = 1_000_000
	// maxDuration keeps sums and doublings of durations far from overflow.
	maxDuration = 365 * 24 * time.Hour
)

func (p *Policy) fields() []field {
	return []field{
		intField("pool.maxConnections", &p.Pool.MaxConnections, 1, maxCount),
		intField("pool.maxIdle", &p.Pool.MaxIdle, 0, maxCount),
		intField("pool.maxDialing", &p.Pool.MaxDialing, 1, maxCount),
		intField("pool.maxStreams", &p.Pool.MaxStreams, 1, maxCount),
		durationField("pool.idleTimeout", &p.Pool.IdleTimeout, 0),
		durationField("pool.maxLifetime", &p.Pool.MaxLifetime, 0),
		intField("pool.maxPending", &p.Pool.MaxPending, 0, maxCount),
		durationField("pool.pendingTimeout", &p.Pool.PendingTimeout, 0),
		intField("pool.pipelineDepth", &p.Pool.PipelineDepth, 1, 64),
		choiceField("pool.sharing", &p.Pool.Sharing, SharingSafe, SharingAlways),
		durationField("timeouts.connect", &p.Timeouts.Connect, 0),
		durationField("timeouts.tlsHandshake", &p.Timeouts.TLSHandshake, 0),
		durationField("timeouts.request", &p.Timeouts.Request, 0),
		durationField("timeouts.stall", &p.Timeouts.Stall, 0),
		durationField("timeouts.drain", &p.Timeouts.Drain, 0),
		choiceField("onTimeout", &p.OnTimeout, AbandonDrain, AbandonClose),
		choiceField("onDisconnect", &p.OnDisconnect, AbandonAuto, AbandonDrain, AbandonClose),
		choiceField("balancer.algorithm", &p.Balancer.Algorithm, PeakEWMA, LeastRequest, RoundRobin),
		durationField("balancer.slowStart", &p.Balancer.SlowStart, 0),
		intField("ejection.consecutiveFailures", &p.Ejection.ConsecutiveFailures, 0, maxCount),
		durationField("ejection.baseDuration", &p.Ejection.BaseDuration, time.Millisecond),
		durationField("ejection.maxDuration", &p.Ejection.MaxDuration, time.Millisecond),
		intField("ejection.maxPercent", &p.Ejection.MaxPercent, 0, 100),
		intField("retries.attempts", &p.Retries.Attempts, 0, 10),
		intField("retries.budgetPercent", &p.Retries.BudgetPercent, 0, 100),
		statusesField("retries.onStatus", &p.Retries.OnStatus),
	}
}

func intField(name string, to *int, lowest, highest int) field {
	return field{name, fmt.Sprintf("a whole number from %d to %d", lowest, highest), func(value string) bool {
		n, err := strconv.Atoi(value)
		if err != nil || n < lowest || n > highest {
			return false
		}
		*to = n
		return true
	}}
}

func durationField(name string, to *time.Duration, lowest time.Duration) field {
	want := fmt.Sprintf("a duration with a unit, such as 250ms, 5s or 2m, from %s to 8760h", lowest)
	return field{name, want, func(value string) bool {
		d, err := time.ParseDuration(value)
		if err != nil || d < lowest || d > maxDuration {
			return false
		}
		*to = d
		return true
	}}
}

func choiceField[T ~string](name string, to *T, choices ...T) field {
	names := make([]string, len(choices))
	for i, c := range choices {
		names[i] = string(c)
	}
	return field{name, "one of " + strings.Join(names, ", "), func(value string) bool {
		i := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, value) })
		if i >= 0 {
			*to = choices[i]
		}
		return i >= 0
	}}
}

func statusesField(name string, to *[]int) field {
	return field{name, "a list of HTTP statuses from 400 to 599", func(value string) bool {
		var statuses []int
		for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }) {
			status, err := strconv.Atoi(strings.TrimSpace(item))
			if err != nil || status < 400 || status > 599 {
				return false
			}
			statuses = append(statuses, status)
		}
		*to = statuses
		return true
	}}
}
