package inject

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/weirmesh/weir/internal/mesh"
)

const (
	maxWorkers                 = 256
	minHeadLimit, maxHeadLimit = 1 << 10, 16 << 20
)

// annotation parses one annotation into a sidecar.
type annotation struct {
	// effect and example are for docs/reference/annotations.md, and want for the error about a bad value.
	effect, example, want string
	set                   func(s *sidecar, value string) bool
}

const wantBool = "true or false"

var wantPorts = fmt.Sprintf("up to %d ports and ranges, such as 25,8000-8100", mesh.MaxSkipEntries)

var annotations = map[string]annotation{
	prefix + "skip-inbound-ports": {
		effect:  "Callers of these ports bypass the sidecar, mutual TLS and policy.",
		example: "80,443",
		want:    wantPorts,
		set:     func(s *sidecar, value string) bool { return setPorts(&s.skipInbound, value) },
	},
	prefix + "skip-outbound-ports": {
		effect:  "Calls to these ports bypass the sidecar.",
		example: "25,8000-8100",
		want:    wantPorts,
		set:     func(s *sidecar, value string) bool { return setPorts(&s.skipPorts, value) },
	},
	prefix + "skip-outbound-cidrs": {
		effect:  "Calls to these addresses bypass the sidecar.",
		example: "10.0.0.0/8,fd00::1",
		want:    fmt.Sprintf("up to %d CIDRs and addresses, such as 10.0.0.0/8,fd00::1", mesh.MaxSkipEntries),
		set: func(s *sidecar, value string) bool {
			s.skipCIDRs = commaSeparated(value)
			_, err := mesh.ParseCIDRs(s.skipCIDRs)
			return err == nil
		},
	},
	prefix + "redirect-mode": {
		effect:  "The pod installs its own rules.",
		example: "InitContainer",
		want:    "InitContainer, or NodeAgent if that is the chart's redirect.mode",
		set: func(s *sidecar, value string) bool {
			installed := s.RedirectMode
			s.RedirectMode = RedirectMode(value)
			return s.RedirectMode == InitContainer || s.RedirectMode == NodeAgent && installed == NodeAgent
		},
	},
	prefix + "proxy-workers": {
		effect:  "Event loops. The default CPU limit becomes one core each.",
		example: "2",
		want:    fmt.Sprintf("a whole number from 1 to %d", maxWorkers),
		set: func(s *sidecar, value string) bool {
			n, err := strconv.Atoi(value)
			s.workers = n
			return err == nil && n >= 1 && n <= maxWorkers
		},
	},
	prefix + "proxy-max-head-bytes": {
		effect:  "The largest HTTP head, by default 128Ki. Raise it at both ends.",
		example: "256Ki",
		want:    "a quantity from 1Ki to 16Mi",
		set: func(s *sidecar, value string) bool {
			quantity, err := resource.ParseQuantity(value)
			s.maxHeadBytes = quantity.Value()
			return err == nil && quantity.CmpInt64(minHeadLimit) >= 0 && quantity.CmpInt64(maxHeadLimit) <= 0
		},
	},
	prefix + "proxy-head-timeout": {
		effect:  "Time for a request's head, by default 30s. `0s` is no limit.",
		example: "10s",
		want:    "a duration with a unit, such as 10s, or 0s for no limit",
		set: func(s *sidecar, value string) bool {
			timeout, err := time.ParseDuration(value)
			s.headTimeout = timeout.String()
			return err == nil && timeout >= 0
		},
	},
	prefix + "proxy-log-level": {
		effect:  "Overrides `proxy.logLevel`.",
		example: "debug",
		want:    "one of " + strings.Join(logLevels, ", "),
		set: func(s *sidecar, value string) bool {
			s.LogLevel = strings.ToLower(value)
			return slices.Contains(logLevels, s.LogLevel)
		},
	},
	prefix + "proxy-access-log": {
		effect:  "Overrides `proxy.accessLog`.",
		example: "true",
		want:    wantBool,
		set:     func(s *sidecar, value string) bool { return setBool(&s.AccessLog, value) },
	},
	prefix + "proxy-endpoint-metrics": {
		effect:  "Overrides `proxy.endpointMetrics`.",
		example: "true",
		want:    wantBool,
		set:     func(s *sidecar, value string) bool { return setBool(&s.EndpointMetrics, value) },
	},
	prefix + "proxy-tracing": {
		effect:  "Turns spans off.",
		example: "false",
		want:    wantBool,
		set:     func(s *sidecar, value string) bool { return setBool(&s.traced, value) },
	},
	prefix + "proxy-tracing-endpoint": {
		effect:  "Overrides `tracing.endpoint`.",
		example: "otel.shop:4317",
		want:    "an OTLP collector, such as otel.tracing:4317 or http://otel.tracing:4318",
		set: func(s *sidecar, value string) bool {
			s.Tracing.Endpoint = value
			_, err := mesh.ParseCollector(value)
			return err == nil
		},
	},
	prefix + "proxy-tracing-sample-ratio": {
		effect:  "Overrides `tracing.sampleRatio`.",
		example: "50%",
		want:    mesh.WantSampleRatio,
		set: func(s *sidecar, value string) bool {
			s.Tracing.SampleRatio = value
			_, err := mesh.ParseSampleRatio(value)
			return err == nil && value != ""
		},
	},
	// Under the node agent, weir-init and the rules stay those of the installed release.
	prefix + "proxy-image": {
		effect:  "Tries another sidecar image.",
		example: "registry.example/weir-proxy:v2",
		want:    "an image reference",
		set: func(s *sidecar, value string) bool {
			s.Image = value
			return imagePattern.MatchString(value)
		},
	},
	prefix + "proxy-cpu-request": {
		effect:  "Overrides `proxy.resources`.",
		example: "100m",
		want:    "a quantity above 0, such as 100m",
		set: func(s *sidecar, value string) bool {
			return setQuantity(s.requests, corev1.ResourceCPU, value)
		},
	},
	prefix + "proxy-cpu-limit": {
		effect:  "Overrides `proxy.resources`.",
		example: "500m",
		want:    "a quantity above 0, such as 500m",
		set: func(s *sidecar, value string) bool {
			return setQuantity(s.limits, corev1.ResourceCPU, value)
		},
	},
	prefix + "proxy-memory-request": {
		effect:  "Overrides `proxy.resources`.",
		example: "64Mi",
		want:    "a quantity above 0, such as 64Mi",
		set: func(s *sidecar, value string) bool {
			return setQuantity(s.requests, corev1.ResourceMemory, value)
		},
	},
	prefix + "proxy-memory-limit": {
		effect:  "Overrides `proxy.resources`.",
		example: "128Mi",
		want:    "a quantity of at least " + minMemory.String(),
		set: func(s *sidecar, value string) bool {
			return setQuantity(s.limits, corev1.ResourceMemory, value) && s.limits.Memory().Cmp(minMemory) >= 0
		},
	},
}

func setBool(to *bool, value string) bool {
	*to = strings.EqualFold(value, "true")
	return *to || strings.EqualFold(value, "false")
}

func setPorts(to *string, value string) bool {
	*to = commaSeparated(value)
	_, err := mesh.ParsePorts(*to)
	return err == nil
}

func setQuantity(list corev1.ResourceList, name corev1.ResourceName, value string) bool {
	quantity, err := resource.ParseQuantity(value)
	list[name] = quantity
	return err == nil && quantity.Sign() > 0
}

// commaSeparated lets white space separate a list's entries too, as it does in
// a YAML block. The result is what the init container will parse.
func commaSeparated(list string) string {
	return strings.Join(strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }), ",")
}
