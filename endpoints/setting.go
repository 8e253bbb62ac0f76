package endpoints

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/weirmesh/weir/endpoints/internal/field"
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
// lowered to maxConnections, maxDuration is raised to baseDuration, and the last of hashHeader
// and hashCookie holds, if the algorithm is ConsistentHash.
func NewPolicy(settings ...Setting) (Policy, error) {
	p := defaultPolicy()
	fields := p.Fields()
	var errs []error
	for _, s := range settings {
		i := slices.IndexFunc(fields, func(f field.Field) bool { return f.Name == s.Field })
		if i < 0 {
			errs = append(errs, &SettingError{Setting: s})
			continue
		}
		valid := fields[i].Set(s.Value)
		if !valid {
			errs = append(errs, &SettingError{Setting: s, Want: fields[i].Want})
		}
	}
	if p.Pool.MaxIdle == unset || p.Pool.MaxIdle > p.Pool.MaxConnections {
		p.Pool.MaxIdle = p.Pool.MaxConnections
	}
	p.Ejection.MaxDuration = max(p.Ejection.MaxDuration, p.Ejection.BaseDuration)
	if p.Balancer.Algorithm != ConsistentHash {
		p.Balancer.HashHeader, p.Balancer.HashCookie = "", ""
	}
	return p, errors.Join(errs...)
}

const hashHeader, hashCookie = "balancer.hashHeader", "balancer.hashCookie"

// CheckLayer is for the settings of one source, such as a file or the chart. They must name the hash
// and its key together, since either alone would be taken and keep nothing in place.
func CheckLayer(settings []Setting) error {
	hashes, keys := false, 0
	for _, s := range settings {
		switch s.Field {
		case "balancer.algorithm":
			hashes = strings.EqualFold(s.Value, string(ConsistentHash))
		case hashHeader, hashCookie:
			keys++
		}
	}
	if hashes && keys != 1 || !hashes && keys > 0 {
		return errors.New("want balancer.algorithm ConsistentHash together with exactly one of balancer.hashHeader and balancer.hashCookie")
	}
	return nil
}

// Settings is the whole policy as [NewPolicy] takes it. It finds each value by
// its name, which is the path of its Go field but for letter case, so that a new
// setting cannot be left out. A name that is not set has no setting.
func (p *Policy) Settings() []Setting {
	var settings []Setting
	for _, f := range p.Fields() {
		value := reflect.ValueOf(*p)
		for part := range strings.SplitSeq(f.Name, ".") {
			value = value.FieldByNameFunc(func(name string) bool { return strings.EqualFold(name, part) })
		}
		if value.Kind() == reflect.String && value.IsZero() {
			continue
		}
		settings = append(settings, Setting{f.Name, strings.ReplaceAll(strings.Trim(fmt.Sprint(value), "[]"), " ", ",")})
	}
	return settings
}

// Fields has the parser of each setting. They write to p.
func (p *Policy) Fields() []field.Field {
	return []field.Field{
		field.Int("pool.maxConnections", &p.Pool.MaxConnections, 1, Unbounded),
		field.Int("pool.maxIdle", &p.Pool.MaxIdle, 0, Unbounded),
		field.Int("pool.maxDialing", &p.Pool.MaxDialing, 1, Unbounded),
		field.Int("pool.maxStreams", &p.Pool.MaxStreams, 1, Unbounded),
		field.Int("pool.maxTunnels", &p.Pool.MaxTunnels, 1, Unbounded),
		field.Duration("pool.idleTimeout", &p.Pool.IdleTimeout, 0),
		field.Duration("pool.maxLifetime", &p.Pool.MaxLifetime, 0),
		field.Int("pool.maxPending", &p.Pool.MaxPending, 0, Unbounded),
		field.Duration("pool.pendingTimeout", &p.Pool.PendingTimeout, 0),
		field.Int("pool.pipelineDepth", &p.Pool.PipelineDepth, 1, 64),
		field.Choice("pool.sharing", &p.Pool.Sharing, SharingSafe, SharingAlways),
		field.Duration("timeouts.connect", &p.Timeouts.Connect, 0),
		field.Duration("timeouts.tlsHandshake", &p.Timeouts.TLSHandshake, 0),
		field.Duration("timeouts.request", &p.Timeouts.Request, 0),
		field.Duration("timeouts.stall", &p.Timeouts.Stall, 0),
		field.Duration("timeouts.drain", &p.Timeouts.Drain, 0),
		field.Choice("onTimeout", &p.OnTimeout, AbandonDrain, AbandonClose),
		field.Choice("onDisconnect", &p.OnDisconnect, AbandonAuto, AbandonDrain, AbandonClose),
		field.Choice("balancer.algorithm", &p.Balancer.Algorithm, PeakEWMA, LeastRequest, RoundRobin, ConsistentHash),
		hashField(hashHeader, "a header", func(name string) { p.Balancer.HashHeader, p.Balancer.HashCookie = strings.ToLower(name), "" }),
		hashField(hashCookie, "a cookie", func(name string) { p.Balancer.HashHeader, p.Balancer.HashCookie = "", name }),
		field.Duration("balancer.slowStart", &p.Balancer.SlowStart, 0),
		field.Int("ejection.consecutiveFailures", &p.Ejection.ConsecutiveFailures, 0, Unbounded),
		field.Duration("ejection.baseDuration", &p.Ejection.BaseDuration, time.Millisecond),
		field.Duration("ejection.maxDuration", &p.Ejection.MaxDuration, time.Millisecond),
		field.Int("ejection.maxPercent", &p.Ejection.MaxPercent, 0, 100),
		field.Int("retries.attempts", &p.Retries.Attempts, 0, MaxRuleAttempts),
		field.Int("retries.budgetPercent", &p.Retries.BudgetPercent, 0, 100),
		statusesField("retries.onStatus", &p.Retries.OnStatus),
	}
}

const maxHashName = 256

func hashField(name, of string, set func(string)) field.Field {
	want := fmt.Sprintf("the name of %s, of at most %d characters, with no space or separator", of, maxHashName)
	return field.Field{Name: name, Want: want, Set: func(value string) bool {
		valid := isToken(value) && len(value) <= maxHashName
		if valid {
			set(value)
		}
		return valid
	}}
}

func statusesField(name string, to *[]int) field.Field {
	want := fmt.Sprintf("a list of HTTP statuses from %d to %d", MinRetryStatus, MaxRetryStatus)
	return field.Field{Name: name, Want: want, Set: func(value string) bool {
		var statuses []int
		for item := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' }) {
			status, err := strconv.Atoi(strings.TrimSpace(item))
			if err != nil || !isRetryStatus(status) {
				return false
			}
			statuses = append(statuses, status)
		}
		*to = statuses
		return true
	}}
}
