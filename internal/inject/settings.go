package inject

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/mesh"
)

const (
	maxWorkers                 = 256
	minHeadLimit, maxHeadLimit = 1 << 10, 16 << 20
)

var (
	logLevels = []string{"debug", "info", "warn", "error"}
	// minMemory is what a sidecar needs to start and carry a little traffic.
	minMemory = resource.MustParse("32Mi")
	// imagePattern only catches slips; the kubelet checks the reference itself.
	imagePattern = regexp.MustCompile(`^[[:alnum:]\[][[:alnum:]._/:@\[\]-]*$`)
)

// Config holds the defaults of every sidecar, which annotations override.
type Config struct {
	Controller       string                        `json:"-"` // host:port
	Image            string                        `json:"image"`
	ImagePullPolicy  corev1.PullPolicy             `json:"imagePullPolicy"`
	ImagePullSecrets []corev1.LocalObjectReference `json:"imagePullSecrets"`
	LogLevel         string                        `json:"logLevel"`
	Resources        corev1.ResourceRequirements   `json:"resources"`
	AccessLog        bool                          `json:"accessLog"`
	EndpointMetrics  bool                          `json:"endpointMetrics"`
	// ScrapeAnnotations points prometheus.io annotations at the sidecar, on pods that have none.
	ScrapeAnnotations bool `json:"scrapeAnnotations"`
	// Strict is the mesh-wide default. Only a sidecar of the release before needs it at its start.
	Strict bool `json:"strict"`
	// ClusterNetworks holds all pods and Services. Without it the controller works them out.
	ClusterNetworks []netip.Prefix `json:"clusterNetworks"`
	RedirectMode    RedirectMode   `json:"redirectMode"`
	Tracing         Tracing        `json:"tracing"`
}

// LoadConfig reads a Config from a YAML file, in which an unknown key is an error.
func LoadConfig(file, controller string) (Config, error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return Config{}, err
	}
	config, err := ParseConfig(text, controller)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", file, err)
	}
	return config, nil
}

// ParseConfig is [LoadConfig] for a file's content.
func ParseConfig(text []byte, controller string) (Config, error) {
	config := Config{Controller: controller}
	if err := yaml.UnmarshalStrict(text, &config); err != nil {
		return Config{}, err
	}
	return config, config.validate()
}

func (c *Config) validate() error {
	if !imagePattern.MatchString(c.Image) {
		return fmt.Errorf("image: %q is not valid: want an image reference", c.Image)
	}
	if !slices.Contains(logLevels, c.LogLevel) {
		return fmt.Errorf("logLevel: %q is not valid: want one of %s", c.LogLevel, strings.Join(logLevels, ", "))
	}
	if c.Resources.Limits.Memory().Cmp(minMemory) < 0 {
		return fmt.Errorf("resources.limits.memory: want at least %s, since the sidecar sizes its buffers by it", &minMemory)
	}
	if !slices.Contains([]RedirectMode{"", NodeAgent, InitContainer}, c.RedirectMode) {
		return fmt.Errorf("redirectMode: %q is not valid: want %s or %s", c.RedirectMode, NodeAgent, InitContainer)
	}
	if slices.Contains(c.ClusterNetworks, netip.Prefix{}) {
		return errors.New("clusterNetworks: an entry is empty: want a network such as 10.0.0.0/8")
	}
	for name, limit := range c.Resources.Limits {
		if request := c.Resources.Requests[name]; request.Cmp(limit) > 0 {
			return fmt.Errorf("resources.requests.%s: %s is above the limit of %s", name, &request, &limit)
		}
	}
	_, err := c.Tracing.env()
	return err
}

// sidecar is the settings of one pod.
type sidecar struct {
	Config
	chartImage           string // Image before any annotation
	skipPorts, skipCIDRs string
	skipInbound          string
	headTimeout          string
	maxHeadBytes         int64
	workers              int                 // 0 leaves it to the proxy
	requests, limits     corev1.ResourceList // those that annotations set
	traced               bool
	tracingEnv           []corev1.EnvVar
}

// annotation parses one annotation into a sidecar.
type annotation struct {
	want string
	set  func(s *sidecar, value string) bool
}

const wantBool = "true or false"

var wantPorts = fmt.Sprintf("up to %d ports and ranges, such as 25,8000-8100", mesh.MaxSkipEntries)

var annotations = map[string]annotation{
	prefix + "skip-inbound-ports":  {wantPorts, func(s *sidecar, value string) bool { return setPorts(&s.skipInbound, value) }},
	prefix + "skip-outbound-ports": {wantPorts, func(s *sidecar, value string) bool { return setPorts(&s.skipPorts, value) }},
	prefix + "skip-outbound-cidrs": {fmt.Sprintf("up to %d CIDRs and addresses, such as 10.0.0.0/8,fd00::1", mesh.MaxSkipEntries), func(s *sidecar, value string) bool {
		s.skipCIDRs = commaSeparated(value)
		_, err := mesh.ParseCIDRs(s.skipCIDRs)
		return err == nil
	}},
	prefix + "redirect-mode": {"InitContainer, or NodeAgent if that is the chart's redirect.mode", func(s *sidecar, value string) bool {
		installed := s.RedirectMode
		s.RedirectMode = RedirectMode(value)
		return s.RedirectMode == InitContainer || s.RedirectMode == NodeAgent && installed == NodeAgent
	}},
	prefix + "proxy-workers": {fmt.Sprintf("a whole number from 1 to %d", maxWorkers), func(s *sidecar, value string) bool {
		n, err := strconv.Atoi(value)
		s.workers = n
		return err == nil && n >= 1 && n <= maxWorkers
	}},
	prefix + "proxy-max-head-bytes": {"a quantity from 1Ki to 16Mi", func(s *sidecar, value string) bool {
		quantity, err := resource.ParseQuantity(value)
		s.maxHeadBytes = quantity.Value()
		return err == nil && quantity.CmpInt64(minHeadLimit) >= 0 && quantity.CmpInt64(maxHeadLimit) <= 0
	}},
	prefix + "proxy-head-timeout": {"a duration with a unit, such as 10s, or 0s for no limit", func(s *sidecar, value string) bool {
		timeout, err := time.ParseDuration(value)
		s.headTimeout = timeout.String()
		return err == nil && timeout >= 0
	}},
	prefix + "proxy-log-level": {"one of " + strings.Join(logLevels, ", "), func(s *sidecar, value string) bool {
		s.LogLevel = strings.ToLower(value)
		return slices.Contains(logLevels, s.LogLevel)
	}},
	prefix + "proxy-access-log":       {wantBool, func(s *sidecar, value string) bool { return setBool(&s.AccessLog, value) }},
	prefix + "proxy-endpoint-metrics": {wantBool, func(s *sidecar, value string) bool { return setBool(&s.EndpointMetrics, value) }},
	prefix + "proxy-tracing":          {wantBool, func(s *sidecar, value string) bool { return setBool(&s.traced, value) }},
	prefix + "proxy-tracing-endpoint": {"an OTLP collector, such as otel.tracing:4317 or http://otel.tracing:4318", func(s *sidecar, value string) bool {
		s.Tracing.Endpoint = value
		_, err := mesh.ParseCollector(value)
		return err == nil
	}},
	prefix + "proxy-tracing-sample-ratio": {mesh.WantSampleRatio, func(s *sidecar, value string) bool {
		s.Tracing.SampleRatio = value
		_, err := mesh.ParseSampleRatio(value)
		return err == nil && value != ""
	}},
	prefix + "proxy-image": {"an image reference", func(s *sidecar, value string) bool {
		s.Image = value
		return imagePattern.MatchString(value)
	}},
	prefix + "proxy-cpu-request": {"a quantity above 0, such as 100m", func(s *sidecar, value string) bool {
		return setQuantity(s.requests, corev1.ResourceCPU, value)
	}},
	prefix + "proxy-cpu-limit": {"a quantity above 0, such as 500m", func(s *sidecar, value string) bool {
		return setQuantity(s.limits, corev1.ResourceCPU, value)
	}},
	prefix + "proxy-memory-request": {"a quantity above 0, such as 64Mi", func(s *sidecar, value string) bool {
		return setQuantity(s.requests, corev1.ResourceMemory, value)
	}},
	prefix + "proxy-memory-limit": {"a quantity of at least " + minMemory.String(), func(s *sidecar, value string) bool {
		return setQuantity(s.limits, corev1.ResourceMemory, value) && s.limits.Memory().Cmp(minMemory) >= 0
	}},
}

// newSidecar applies a pod's annotations. An unknown one is only a warning, so
// that workloads written for a later release survive a rollback of Weir.
func newSidecar(config Config, values map[string]string) (_ *sidecar, warnings []string, _ error) {
	s := &sidecar{Config: config, chartImage: config.Image, traced: true, requests: corev1.ResourceList{}, limits: corev1.ResourceList{}}
	var errs []error
	for _, key := range slices.Sorted(maps.Keys(values)) {
		a, known := annotations[key]
		switch {
		case known:
			if !a.set(s, strings.TrimSpace(values[key])) {
				errs = append(errs, fmt.Errorf("annotation %s: %.100q is not valid: want %s", key, values[key], a.want))
			}
		case key == Label:
			warnings = append(warnings, Label+" is a label, and has no effect as an annotation")
		case strings.HasPrefix(key, prefix) && key != SkippedAnnotation:
			warnings = append(warnings, fmt.Sprintf("%q is not an annotation that Weir knows", key))
		}
	}
	if s.traced && len(errs) == 0 {
		var err error
		if s.tracingEnv, err = s.Tracing.env(); err != nil {
			return nil, nil, err
		}
	}
	if len(errs) > 0 {
		return nil, nil, errors.Join(errs...)
	}
	return s, warnings, s.mergeResources()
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
