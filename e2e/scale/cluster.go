//go:build linux

package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/util/keyutil"

	"github.com/weirmesh/weir/e2e/internal/proc"
)

const (
	etcdAddress = "127.0.0.1:2379"
	apiPort     = "6443"
	// loadPatience is for what takes time in proportion to the cluster's size.
	loadPatience = 3 * time.Minute
)

// cluster is etcd and an API server with Weir's chart installed. Nothing runs
// pods or keeps EndpointSlices: scenarios write both.
type cluster struct {
	settings
	group      *proc.Group
	api        *kubernetes.Clientset
	kubeconfig string
	caFile     string
	servers    []*proc.Process // etcd and the API server
}

// withCluster ends all that use has started, in the group or with its context.
func withCluster(ctx context.Context, s settings, use func(context.Context, *cluster) error) (err error) {
	group, err := proc.NewGroup()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, group.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := &cluster{settings: s, group: group, caFile: group.Path("pki/apiserver.crt")}
	if err := c.start(ctx); err != nil {
		return err
	}
	return use(ctx, c)
}

const kubeconfig = `{apiVersion: v1, kind: Config, current-context: it,
  clusters: [{name: it, cluster: {server: "https://%s:%s", certificate-authority: %q}}],
  users: [{name: it, user: {token: %q}}],
  contexts: [{name: it, context: {cluster: it, user: it}}]}`

func (c *cluster) start(ctx context.Context) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	keyPEM, err1 := keyutil.MarshalPrivateKeyToPEM(key)
	keyFile, err2 := c.group.WriteFile("accounts.key", string(keyPEM))
	token := rand.Text()
	tokenFile, err3 := c.group.WriteFile("tokens.csv", token+",admin,admin,system:masters\n")
	c.kubeconfig, err = c.group.WriteFile("kubeconfig", fmt.Sprintf(kubeconfig, nodeIP, apiPort, c.caFile, token))
	if err := errors.Join(err, err1, err2, err3); err != nil {
		return err
	}
	etcd, err := c.group.Start("etcd", exec.Command("etcd", "--data-dir", c.group.Path("etcd")))
	if err != nil {
		return err
	}
	server, err := c.group.Start("kube-apiserver", exec.Command("kube-apiserver",
		"--etcd-servers", "http://"+etcdAddress, "--advertise-address", nodeIP, "--secure-port", apiPort,
		"--cert-dir", c.group.Path("pki"), "--token-auth-file", tokenFile, "--authorization-mode", "RBAC",
		"--service-cluster-ip-range", serviceNetwork, "--service-account-issuer", "https://kubernetes.default.svc.cluster.local",
		"--service-account-signing-key-file", keyFile, "--service-account-key-file", keyFile))
	if err != nil {
		return err
	}
	c.servers = []*proc.Process{etcd, server}
	err = await(ctx, "the API server", func() (bool, error) {
		return c.connect() == nil && c.api.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil, server.Err()
	})
	if err != nil {
		return err
	}
	defer progress("the API server is up")
	return execute(exec.CommandContext(ctx, "helm", "install", "weir", "charts/weir", "--kubeconfig", c.kubeconfig,
		"--namespace", weirNamespace, "--create-namespace", "--set", "image.registry=local.test"))
}

// connect fails until the API server has written its certificate.
func (c *cluster) connect() error {
	if _, err := os.Stat(c.group.Path("pki/apiserver.key")); err != nil {
		return err
	}
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.ContentType = -1, runtime.ContentTypeProtobuf
	c.api, err = kubernetes.NewForConfig(config)
	return err
}

// pin confines the cluster, this program and what it starts from now on to one core.
func (c *cluster) pin(core int) error {
	err := proc.PinSelf(core)
	for _, server := range c.servers {
		err = errors.Join(err, execute(exec.Command("taskset", "--all-tasks", "--pid", "--cpu-list", fmt.Sprint(core), fmt.Sprint(server.ID()))))
	}
	return err
}

// await is [proc.Await] with [loadPatience].
func await(ctx context.Context, what string, done func() (bool, error)) error {
	ctx, cancel := context.WithTimeout(ctx, loadPatience)
	defer cancel()
	for {
		ok, err := done()
		if err == nil && !ok {
			err = proc.Pause(ctx, 50*time.Millisecond)
		}
		if err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		}
		if ok {
			return nil
		}
	}
}
