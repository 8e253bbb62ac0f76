package main

import (
	"maps"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/internal/inject"
)

func choices(all ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(all, cobra.ShellCompDirectiveNoFileComp)
}

func (o *options) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, _ := o.kubeconfig().RawConfig() // a shell has no place for an error
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (o *options) completeNamespaces(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	return o.names(cmd, cluster.Namespaces, ""), cobra.ShellCompDirectiveNoFileComp
}

// completeArguments completes POD, and then SERVICE if the command takes one.
func (o *options) completeArguments(cmd *cobra.Command, args []string, next string) (names []string, _ cobra.ShellCompDirective) {
	if len(args) == 0 {
		names = o.names(cmd, cluster.Pods, inject.InjectedLabel+"=true")
	} else if cmd.ValidateArgs(append(args, next)) == nil {
		names = o.names(cmd, cluster.Services, "")
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (o *options) names(cmd *cobra.Command, resource cluster.Resource, selector string) (names []string) {
	client, namespace, err := o.connect()
	if err != nil {
		return nil
	}
	if resource == cluster.Namespaces {
		namespace = ""
	}
	objects, _ := cluster.List[metav1.PartialObjectMetadata](cmd.Context(), client, resource, namespace, selector)
	for _, object := range objects {
		names = append(names, object.Name)
	}
	return names
}
