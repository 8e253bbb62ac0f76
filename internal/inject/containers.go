package inject

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/weirmesh/weir/internal/mesh"
)

const (
	volumeName = "weir-credentials"
	mountPath  = "/var/run/secrets/weirmesh.io"
	tokenFile  = "token"
	// memoryLimitFile follows a resize in place, which a variable does not.
	memoryLimitFile = "memory-limit"
)

// container returns what the two containers share. Giving both the same
// resources adds nothing to the pod's, as the first ends before the second starts.
func (s *sidecar) container(name string, user int64, args []string) corev1.Container {
	return corev1.Container{
		Name:                     name,
		Image:                    s.Image,
		ImagePullPolicy:          s.ImagePullPolicy,
		Args:                     args,
		Resources:                s.Resources,
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		// Each field is set so that the pod's own security context cannot change it.
		SecurityContext: &corev1.SecurityContext{
			RunAsUser:                &user,
			RunAsGroup:               new(int64(mesh.ProxyGID)),
			RunAsNonRoot:             new(user != 0),
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			SeccompProfile:           &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
	}
}

func (s *sidecar) proxyArgs() []string {
	args := []string{
		"sidecar",
		"--controller", s.Controller,
		"--trust-file", mountPath + "/" + TrustKey,
		"--token-file", mountPath + "/" + tokenFile,
		"--log-level", s.LogLevel,
	}
	if s.workers > 0 {
		args = append(args, "--workers", strconv.Itoa(s.workers))
	}
	if s.maxHeadBytes > 0 {
		args = append(args, "--max-head-bytes", strconv.FormatInt(s.maxHeadBytes, 10))
	}
	if s.headTimeout != "" {
		args = append(args, "--head-timeout", s.headTimeout)
	}
	if s.AccessLog {
		args = append(args, "--access-log")
	}
	if s.EndpointMetrics {
		args = append(args, "--endpoint-metrics")
	}
	if s.Strict {
		args = append(args, "--strict")
	}
	for _, network := range s.ClusterNetworks {
		args = append(args, "--cluster-networks", network.String())
	}
	return args
}

func (s *sidecar) proxyContainer(probes mesh.Probes) corev1.Container {
	c := s.container(mesh.ProxyContainer, mesh.ProxyUID, s.proxyArgs())
	c.RestartPolicy = new(corev1.ContainerRestartPolicyAlways) // a native sidecar
	c.Ports = []corev1.ContainerPort{{Name: "weir-admin", ContainerPort: mesh.AdminPort, Protocol: corev1.ProtocolTCP}}
	c.VolumeMounts = []corev1.VolumeMount{{Name: volumeName, MountPath: mountPath, ReadOnly: true}}
	c.Env = withProbes(append([]corev1.EnvVar{
		{Name: "WEIR_MEMORY_LIMIT", ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: memoryLimit("")}},
		{Name: "WEIR_MEMORY_LIMIT_FILE", Value: mountPath + "/" + memoryLimitFile},
	}, s.tracingEnv...), probes)
	// The application starts only when this passes, so it is asked every second.
	c.StartupProbe = &corev1.Probe{ProbeHandler: adminGet("/ready"), PeriodSeconds: 1, TimeoutSeconds: 1, FailureThreshold: 60}
	// This holds up a rollout whose new pods cannot reach the controller, and so
	// would refuse every caller. It fails too when the certificate expires or the redirect breaks.
	c.ReadinessProbe = &corev1.Probe{ProbeHandler: adminGet("/serving"), PeriodSeconds: 5, TimeoutSeconds: 5, FailureThreshold: 6}
	// A restart cuts every connection of the pod, so this one is patient.
	c.LivenessProbe = &corev1.Probe{ProbeHandler: adminGet("/live"), PeriodSeconds: 10, TimeoutSeconds: 5, FailureThreshold: 3}
	return c
}

// memoryLimit selects that of a container, or of the one that asks if none is named.
func memoryLimit(container string) *corev1.ResourceFieldSelector {
	return &corev1.ResourceFieldSelector{ContainerName: container, Resource: "limits.memory", Divisor: resource.MustParse("1")}
}

func adminGet(path string) corev1.ProbeHandler {
	return corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: path, Port: intstr.FromInt32(mesh.AdminPort)}}
}

// credentialsVolume holds the token, the roots and the memory limit. The kubelet
// keeps them fresh, and holds the pod back until the controller has made the ConfigMap.
func credentialsVolume() corev1.Volume {
	return corev1.Volume{Name: volumeName, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: TokenAudience, ExpirationSeconds: new(int64(3600)), Path: tokenFile}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: TrustConfigMap},
				Items:                []corev1.KeyToPath{{Key: TrustKey, Path: TrustKey}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{{Path: memoryLimitFile, ResourceFieldRef: memoryLimit(mesh.ProxyContainer)}}}},
		},
	}}}
}
