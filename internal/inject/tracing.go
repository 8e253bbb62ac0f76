package inject

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/mesh"
)

// maxCABundle is well under the 128 KiB from which Linux refuses to start a program with such a variable.
const maxCABundle = 32 << 10

// Tracing is where sidecars send spans. With no endpoint they make none.
type Tracing struct {
	Endpoint    string `json:"endpoint"`
	SampleRatio string `json:"sampleRatio"`
	CABundle    string `json:"caBundle"`
}

// env checks the settings, and gives them as the sidecar's variables.
func (t Tracing) env() ([]corev1.EnvVar, error) {
	ratio, err := mesh.ParseSampleRatio(t.SampleRatio)
	if err != nil {
		return nil, fmt.Errorf("tracing.sampleRatio: %w", err)
	}
	if t.Endpoint == "" {
		return nil, nil
	}
	collector, err := mesh.ParseCollector(t.Endpoint)
	if err != nil {
		return nil, fmt.Errorf("tracing.endpoint: %w", err)
	}
	env := []corev1.EnvVar{
		{Name: mesh.TracingEndpointVariable, Value: collector.String()},
		{Name: mesh.SampleRatioVariable, Value: strconv.FormatFloat(ratio, 'f', -1, 64)},
		podField(mesh.PodNameVariable, "metadata.name"),
		podField(mesh.PodUIDVariable, "metadata.uid"),
		podField(mesh.NodeNameVariable, "spec.nodeName"),
	}
	switch {
	case !collector.TLS:
		return env, nil
	case len(t.CABundle) > maxCABundle:
		return nil, fmt.Errorf("tracing.caBundle: want at most %d KiB, since every pod gets a copy", maxCABundle>>10)
	case strings.Contains(t.CABundle, "PRIVATE KEY"):
		return nil, errors.New("tracing.caBundle: it has a private key, of which every pod would get a copy")
	}
	bundle := strings.TrimPrefix(t.CABundle, "\ufeff")
	if hasCertificate := x509.NewCertPool().AppendCertsFromPEM([]byte(bundle)); !hasCertificate {
		return nil, fmt.Errorf("tracing.caBundle: want the certificates, in PEM, that vouch for %s: the sidecar's image has none", collector)
	}
	return append(env, corev1.EnvVar{Name: mesh.TracingCAVariable, Value: bundle}), nil
}

// podField has the API server's default written out, so that a pod's variable compares equal to it.
func podField(name, path string) corev1.EnvVar {
	return corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: path}}}
}
