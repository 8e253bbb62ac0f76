package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/version"
)

// options is the flags that every command has.
type options struct {
	rules     *clientcmd.ClientConfigLoadingRules
	overrides clientcmd.ConfigOverrides
	system    string
	json      jsonFlag
}

type jsonFlag bool

func (f *jsonFlag) Set(text string) error {
	*f = text == "json"
	if !*f {
		return errors.New("want json")
	}
	return nil
}
func (*jsonFlag) String() string { return "" }
func (*jsonFlag) Type() string   { return "json" }

func newOptions(root *cobra.Command) *options {
	o := &options{rules: clientcmd.NewDefaultClientConfigLoadingRules()}
	flags := root.PersistentFlags()
	flags.StringVar(&o.rules.ExplicitPath, clientcmd.RecommendedConfigPathFlag, "", "The kubeconfig `FILE`, in place of $KUBECONFIG or ~/.kube/config")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Description = "How long to wait for each answer of the API server or a sidecar; 0 means 20s"
	clientcmd.BindOverrideFlags(&o.overrides, flags, names)
	flags.StringVar(&o.system, "weir-namespace", "weir-system", "The `NAMESPACE` that Weir is installed in")
	flags.VarP(&o.json, "output", "o", "Print JSON, for programs")
	for name, complete := range map[string]cobra.CompletionFunc{
		"output": choices("json"), "context": o.completeContexts, "namespace": o.completeNamespaces, "weir-namespace": o.completeNamespaces,
	} {
		cobra.CheckErr(root.RegisterFlagCompletionFunc(name, complete))
	}
	return o
}

func (o *options) kubeconfig() clientcmd.ClientConfig {
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(o.rules, &o.overrides)
}

// connect returns the cluster and the namespace that kubectl would use.
func (o *options) connect() (_ *cluster.Client, namespace string, _ error) {
	kubeconfig := o.kubeconfig()
	config, err := kubeconfig.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("no cluster is configured: set KUBECONFIG, or use --kubeconfig")
	} else if err != nil {
		return nil, "", err
	}
	namespace, _, err = kubeconfig.Namespace()
	if err != nil {
		return nil, "", err
	}
	config.UserAgent = "weir/" + version.String()
	client, err := cluster.New(config, o.system)
	return client, namespace, err
}

// meshedPod finds the pod that NAME, pod/NAME or deployment/NAME stands for.
func (o *options) meshedPod(ctx context.Context, argument string) (*cluster.Client, *corev1.Pod, error) {
	kind, name, typed := strings.Cut(argument, "/")
	if !typed {
		kind, name = "pod", argument
	}
	find := map[string]func(context.Context, *cluster.Client, string, string) (*corev1.Pod, error){
		"po": podNamed, "pod": podNamed, "pods": podNamed, "deploy": podOf, "deployment": podOf, "deployments": podOf,
	}[kind]
	if find == nil || name == "" {
		return nil, nil, usageError{fmt.Errorf("%q is not valid: want NAME, pod/NAME or deployment/NAME, with the namespace in -n", argument)}
	}
	client, namespace, err := o.connect()
	if err != nil {
		return nil, nil, err
	}
	pod, err := find(ctx, client, namespace, name)
	if err != nil {
		return nil, nil, fmt.Errorf("namespace %s: %w", namespace, err)
	}
	return client, pod, nil
}

func podNamed(ctx context.Context, client *cluster.Client, namespace, name string) (*corev1.Pod, error) {
	pod, err := cluster.Get[corev1.Pod](ctx, client, cluster.Pods, namespace, name)
	if err == nil && cluster.Sidecar(pod) == nil {
		return nil, fmt.Errorf("pod %s has no sidecar", name)
	}
	return pod, err
}

func podOf(ctx context.Context, client *cluster.Client, namespace, name string) (*corev1.Pod, error) {
	deployment, err := cluster.Get[appsv1.Deployment](ctx, client, cluster.Deployments, namespace, name)
	if err != nil {
		return nil, err
	}
	selector, err := metav1.LabelSelectorAsSelector(deployment.Spec.Selector)
	if err != nil {
		return nil, err
	}
	pods, err := client.MeshedPods(ctx, namespace, selector.String())
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, fmt.Errorf("deployment %s has no running pod with a sidecar", name)
	}
	return &pods[0], nil
}

// show prints a value as JSON, or as its text for people.
func show[T fmt.Stringer](o *options, cmd *cobra.Command, value T) error {
	if o.json {
		return term.JSON(cmd.OutOrStdout(), value)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), value.String())
	return err
}
