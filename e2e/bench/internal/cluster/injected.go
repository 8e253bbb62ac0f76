//go:build linux

package cluster

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/e2e/internal/proc"
	"github.com/weirmesh/weir/e2e/internal/standalone"
	"github.com/weirmesh/weir/internal/mesh"
)

// injected returns a container that the injector gave a pod of addPods.
func (c *cluster) injected(ctx context.Context, pod int, name string) (corev1.Container, error) {
	stored, err := c.api.CoreV1().Pods(namespaceOf(pod/endpointsPerService)).Get(ctx, podName(pod), metav1.GetOptions{})
	if err != nil {
		return corev1.Container{}, err
	}
	i := slices.IndexFunc(stored.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
	if i < 0 {
		return corev1.Container{}, fmt.Errorf("pod %s has no container %s", stored.Name, name)
	}
	return stored.Spec.InitContainers[i], nil
}

// containerCommand runs a build of weir-proxy with a container's user, arguments and environment.
func (c *cluster) containerCommand(program string, network podNetwork, container corev1.Container) (*exec.Cmd, error) {
	cmd := c.proxyCommand(network, int(*container.SecurityContext.RunAsUser), append([]string{program}, container.Args...)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	for _, v := range container.Env {
		if from := v.ValueFrom; from != nil {
			if from.ResourceFieldRef == nil || from.ResourceFieldRef.Resource != "limits.memory" {
				return nil, fmt.Errorf("only the kubelet can work out the variable %s", v.Name)
			}
			v.Value = fmt.Sprint(container.Resources.Limits.Memory().Value())
		}
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	return cmd, nil
}

// redirect runs a pod's weir-init.
func (c *cluster) redirect(ctx context.Context, program string, network podNetwork, pod int) error {
	container, err := c.injected(ctx, pod, mesh.InitContainer)
	if err != nil {
		return err
	}
	cmd, err := c.containerCommand(program, network, container)
	if err != nil {
		return err
	}
	return execute(cmd)
}

// build is a weir-proxy, and optionally a change to how its sidecar is run.
type build struct {
	program string
	adjust  func(*exec.Cmd)
}

// runInjected plays the kubelet for a pod's two containers of Weir's, and returns
// once the sidecar has heard from the controller.
func (c *cluster) runInjected(ctx context.Context, b build, network podNetwork, pod int) (*proc.Process, error) {
	if err := c.redirect(ctx, b.program, network, pod); err != nil {
		return nil, err
	}
	container, err := c.injected(ctx, pod, mesh.ProxyContainer)
	if err != nil {
		return nil, err
	}
	token, err := c.podToken(ctx, pod)
	if err != nil {
		return nil, err
	}
	memoryLimit := token + ".memory-limit"
	if err := os.WriteFile(memoryLimit, fmt.Append(nil, container.Resources.Limits.Memory().Value()), 0o644); err != nil {
		return nil, err
	}
	// The pods share a file system, so the volume's files are elsewhere.
	volume := container.VolumeMounts[0].MountPath
	files := strings.NewReplacer(filepath.Join(volume, "token"), token, filepath.Join(volume, "memory-limit"), memoryLimit, volume, credentialsFolder)
	for i, variable := range container.Env {
		container.Env[i].Value = files.Replace(variable.Value)
	}
	for i, arg := range container.Args {
		container.Args[i] = files.Replace(arg)
	}
	cmd, err := c.containerCommand(b.program, network, container)
	if err != nil {
		return nil, err
	}
	if b.adjust != nil {
		b.adjust(cmd)
	}
	sidecar, err := c.group.Start(container.Name, cmd)
	if err != nil {
		return nil, err
	}
	return sidecar, proc.Await(ctx, "the sidecar to hear from the controller", func() (bool, error) {
		status, _, _ := standalone.Get(ctx, network.admin(), container.ReadinessProbe.HTTPGet.Path) // refused at first
		return status == http.StatusOK, sidecar.Err()
	})
}

func (p podNetwork) admin() netip.AddrPort { return netip.AddrPortFrom(p.address, mesh.AdminPort) }
