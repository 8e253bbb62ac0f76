package inject

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"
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
