package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/mesh"
	"github.com/weirmesh/weir/internal/version"
)

func versionCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Print the version of this tool, and the images of the controller and the sidecars",
		Long:              versionHelp,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	clientOnly := cmd.Flags().Bool("client", false, "Do not ask the cluster")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		report := &versionReport{Client: version.String()}
		if !*clientOnly {
			err = report.ask(cmd.Context(), o)
		}
		return errors.Join(show(o, cmd, report), err)
	}
	return cmd
}

type versionReport struct {
	Client     string         `json:"client"`
	Controller string         `json:"controller,omitempty"`
	Sidecars   map[string]int `json:"sidecars,omitempty"` // pods, by image
}

func (r *versionReport) ask(ctx context.Context, o *options) error {
	client, _, err := o.connect()
	if err != nil {
		return err
	}
	controller, err := cluster.Get[appsv1.Deployment](ctx, client, cluster.Deployments, client.System, mesh.Controller)
	if err != nil {
		return fmt.Errorf("find Weir in namespace %s: %w", client.System, err)
	}
	r.Controller, r.Sidecars = controller.Spec.Template.Spec.Containers[0].Image, map[string]int{}
	pods, err := client.MeshedPods(ctx, o.overrides.Context.Namespace, "")
	for i := range pods {
		r.Sidecars[cluster.Sidecar(&pods[i]).Image]++
	}
	return err
}

func (r *versionReport) String() string {
	var out strings.Builder
	fmt.Fprintln(&out, "weir version", r.Client)
	if r.Controller != "" {
		fmt.Fprintln(&out, "controller:", term.Text(r.Controller))
	}
	for _, image := range slices.Sorted(maps.Keys(r.Sidecars)) {
		fmt.Fprintf(&out, "sidecars: %d of %s\n", r.Sidecars[image], term.Text(image))
	}
	return out.String()
}
