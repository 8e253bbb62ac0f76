package harness

import (
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/weirmesh/weir/internal/testenv"
)

// WithMachinePrograms lets a pod run the programs that are installed on this
// machine, since the test cluster can pull no image. It runs them as nobody, with
// /tmp to write to.
func (n *Node) WithMachinePrograms() Option {
	return func(pod *corev1.PodTemplateSpec) {
		app := &pod.Spec.Containers[0]
		app.SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(65534))}
		mount := func(path string, source corev1.VolumeSource) {
			name := "machine" + strings.ReplaceAll(path, "/", "-")
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
			app.VolumeMounts = append(app.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: path, ReadOnly: source.HostPath != nil})
		}
		mount("/tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
		for _, path := range []string{"/bin", "/lib", "/lib64", "/usr/lib", "/usr/share", "/etc/passwd"} {
			if _, err := os.Stat(path); err == nil {
				mount(path, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
			}
		}
	}
}

// OutsideHost is a host that is no part of the cluster, with a cable to the node
// and no other. It has an IPv4 address, an IPv6 one, and one in the pods' /16, as a
// database in a VPC may. There can be one at a time.
func (n *Node) OutsideHost() (host *testenv.Netns, addresses []string) {
	c := n.cluster
	c.t.Helper()
	host = testenv.NewNetns(c.t)
	onNode := func(args ...string) { n.control("", append([]string{"run", "ip"}, args...)...) }
	onNode("link", "add", "outside", "up", "type", "veth", "peer", "name", "eth0", "netns", host.Path())
	c.t.Cleanup(func() { onNode("link", "delete", "outside") })
	host.Run("ip", "link", "set", "eth0", "up")
	for _, network := range []string{"198.51.100.%d/24", "2001:db8:51::%d/64", "10.244.200.%d/24"} {
		gateway, own := fmt.Sprintf(network, 1), fmt.Sprintf(network, 2)
		onNode("address", "add", gateway, "dev", "outside", "nodad")
		host.Run("ip", "address", "add", own, "dev", "eth0", "nodad")
		gateway, _, _ = strings.Cut(gateway, "/")
		own, _, _ = strings.Cut(own, "/")
		host.Run("ip", "route", "append", "default", "via", gateway)
		addresses = append(addresses, own)
	}
	return host, addresses
}
