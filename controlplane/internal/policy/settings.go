package policy

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/endpoints"
)

// LoadMeshWide reads the chart's mesh-wide values from a YAML file, in which an
// unknown key or a value that is not valid is an error. The chart's schema cannot hold
// a duration's range, so this is where a new controller refuses one, while the old replicas serve on.
func LoadMeshWide(file string) ([]endpoints.Setting, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var layer v1alpha1.Policy
	if err := yaml.UnmarshalStrict(text, &layer); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	settings := settingsOf(&layer)
	_, err = endpoints.NewPolicy(settings...)
	if err = cmp.Or(err, endpoints.CheckLayer(settings)); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return settings, nil
}

// settingsOf lists the fields that a layer sets.
func settingsOf(p *v1alpha1.Policy) []endpoints.Setting {
	var s []endpoints.Setting
	add(&s, "pool.maxConnections", p.Pool.MaxConnections)
	add(&s, "pool.maxIdle", p.Pool.MaxIdle)
	add(&s, "pool.maxDialing", p.Pool.MaxDialing)
	add(&s, "pool.maxStreams", p.Pool.MaxStreams)
	add(&s, "pool.maxTunnels", p.Pool.MaxTunnels)
	add(&s, "pool.idleTimeout", p.Pool.IdleTimeout)
	add(&s, "pool.maxLifetime", p.Pool.MaxLifetime)
	add(&s, "pool.maxPending", p.Pool.MaxPending)
	add(&s, "pool.pendingTimeout", p.Pool.PendingTimeout)
	add(&s, "pool.pipelineDepth", p.Pool.PipelineDepth)
	add(&s, "pool.sharing", p.Pool.Sharing)
	add(&s, "timeouts.connect", p.Timeouts.Connect)
	add(&s, "timeouts.tlsHandshake", p.Timeouts.TLSHandshake)
	add(&s, "timeouts.request", p.Timeouts.Request)
	add(&s, "timeouts.stall", p.Timeouts.Stall)
	add(&s, "timeouts.drain", p.Timeouts.Drain)
	add(&s, "onTimeout", p.OnTimeout)
	add(&s, "onDisconnect", p.OnDisconnect)
	add(&s, "balancer.algorithm", p.Balancer.Algorithm)
	add(&s, "balancer.hashHeader", p.Balancer.HashHeader)
	add(&s, "balancer.hashCookie", p.Balancer.HashCookie)
	add(&s, "balancer.slowStart", p.Balancer.SlowStart)
	add(&s, "ejection.consecutiveFailures", p.Ejection.ConsecutiveFailures)
	add(&s, "ejection.baseDuration", p.Ejection.BaseDuration)
	add(&s, "ejection.maxDuration", p.Ejection.MaxDuration)
	add(&s, "ejection.maxPercent", p.Ejection.MaxPercent)
	add(&s, "retries.attempts", p.Retries.Attempts)
	add(&s, "retries.budgetPercent", p.Retries.BudgetPercent)
	add(&s, "retries.onStatus", joinStatuses(p.Retries.OnStatus))
	return s
}

func add[T ~int32 | ~string](to *[]endpoints.Setting, field string, value *T) {
	if value != nil {
		*to = append(*to, endpoints.Setting{Field: field, Value: fmt.Sprint(*value)})
	}
}

// joinStatuses keeps an empty list, which overrides, apart from an absent one.
func joinStatuses(statuses []int32) *string {
	if statuses == nil {
		return nil
	}
	items := make([]string, len(statuses))
	for i, status := range statuses {
		items[i] = strconv.Itoa(int(status))
	}
	return new(strings.Join(items, ","))
}
