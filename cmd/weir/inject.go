package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/weirmesh/weir/cmd/weir/internal/cluster"
	"github.com/weirmesh/weir/cmd/weir/internal/manifest"
	"github.com/weirmesh/weir/cmd/weir/internal/term"
	"github.com/weirmesh/weir/internal/inject"
)

func injectCommand(o *options) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "inject FILE...",
		Short:   "Print manifests with their pods as the webhook would change them",
		Long:    injectHelp,
		Example: "  weir inject -n shop web.yaml\n  kubectl get deployment web -o yaml | weir inject -",
	}
	files := cmd.Flags().StringArrayP("filename", "f", nil, "A `FILE`, as kubectl takes it")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		objects, err := readManifests(cmd, slices.Concat(*files, args))
		if err != nil {
			return err
		}
		in := &injector{cmd: cmd, namespaces: map[string]*corev1.Namespace{}}
		in.client, in.namespace, err = o.connect()
		if err != nil {
			return err
		}
		in.settings, err = in.client.Settings(cmd.Context())
		if err != nil {
			return err
		}
		for _, object := range objects {
			if object.APIVersion == "v1" && object.Kind == "Namespace" {
				in.namespaces[object.Name] = &corev1.Namespace{ObjectMeta: object.ObjectMeta}
			}
		}
		var errs []error
		for _, object := range objects {
			if err := in.inject(object); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", object, err))
			}
		}
		if len(errs) > 0 {
			return errors.Join(errs...)
		}
		return printManifests(o, cmd, objects)
	}
	return cmd
}

func readManifests(cmd *cobra.Command, files []string) (all []*manifest.Object, _ error) {
	if len(files) == 0 {
		return nil, usageError{errors.New("name a file, or - for standard input")}
	}
	for _, name := range files {
		from := cmd.InOrStdin()
		if name != "-" {
			file, err := os.Open(name)
			if err != nil {
				return nil, err
			}
			defer file.Close()
			from = file
		}
		objects, err := manifest.Read(from)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		all = append(all, objects...)
	}
	if len(all) == 0 {
		return nil, errors.New("the input holds no object")
	}
	return all, nil
}

type injector struct {
	cmd        *cobra.Command
	client     *cluster.Client
	settings   inject.Config
	namespace  string                       // of objects that name none
	namespaces map[string]*corev1.Namespace // those in the input stand in for the cluster's
}

func (in *injector) inject(object *manifest.Object) error {
	pod, err := object.Pod()
	if err != nil {
		return err
	} else if pod == nil {
		note(in.cmd, "%s: unchanged: weir knows of no pod in a %s %s", object, object.APIVersion, object.Kind)
		return nil
	}
	name := cmp.Or(object.Namespace, in.namespace)
	namespace := in.namespaces[name]
	if namespace == nil {
		namespace, err = cluster.Get[corev1.Namespace](in.cmd.Context(), in.client, cluster.Namespaces, "", name)
		if apierrors.IsNotFound(err) {
			return fmt.Errorf("%w: create it, or add it to the input", err)
		} else if err != nil {
			return err
		}
		in.namespaces[name] = namespace
	}
	if !in.client.Selects(namespace, pod.Labels) {
		note(in.cmd, "%s: unchanged: the webhook does not select it in namespace %s; see the label %s", object, name, inject.Label)
		return nil
	}
	result, err := inject.Pod(pod, namespace, in.settings)
	if err != nil {
		return problemError{fmt.Errorf("the webhook would refuse it: %w", err)}
	}
	note(in.cmd, "%s: %s", object, result.Outcome)
	for _, warning := range result.Warnings {
		note(in.cmd, "%s: warning: %s", object, warning)
	}
	return object.Apply(result)
}

func printManifests(o *options, cmd *cobra.Command, objects []*manifest.Object) error {
	list := struct {
		APIVersion string            `json:"apiVersion"`
		Kind       string            `json:"kind"`
		Items      []json.RawMessage `json:"items"`
	}{APIVersion: "v1", Kind: "List"}
	var documents []string
	for _, object := range objects {
		text, err := object.YAML()
		if err != nil {
			return fmt.Errorf("%s: %w", object, err)
		}
		list.Items, documents = append(list.Items, object.JSON), append(documents, string(text))
	}
	if o.json {
		return term.JSON(cmd.OutOrStdout(), list)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), strings.Join(documents, "---\n"))
	return err
}
