package manual

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
)

// resources validates objects by the chart's CRDs and those of routes, with the API server's own code.
type resources map[schema.GroupVersionKind]*apiextensions.JSONSchemaProps

func readResources(t *testing.T) resources {
	t.Helper()
	r := resources{}
	crds, err := gatewayapi.RouteCRDs(t.Context(), gatewayapi.Experimental)
	must(t, err)
	for _, path := range glob(t, "charts/weir/templates/weirmesh.io_*.yaml") {
		crds = append(crds, string(read(t, path)))
	}
	for _, text := range crds {
		var crd apiextensionsv1.CustomResourceDefinition
		must(t, yaml.Unmarshal([]byte(text), &crd))
		for _, version := range crd.Spec.Versions {
			props := new(apiextensions.JSONSchemaProps)
			must(t, apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, props, nil))
			r[schema.GroupVersionKind{Group: crd.Spec.Group, Version: version.Name, Kind: crd.Spec.Names.Kind}] = props
		}
	}
	return r
}

func (r resources) validate(ctx context.Context, document []byte) error {
	var object unstructured.Unstructured
	if err := object.UnmarshalJSON(document); err != nil {
		return err
	}
	props := r[object.GroupVersionKind()]
	if props == nil {
		return fmt.Errorf("there is no CRD for %s", object.GroupVersionKind())
	}
	shape, err := structural.NewStructural(props)
	if err != nil {
		return err
	}
	if unknown := pruning.PruneWithOptions(object.Object, shape, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true}); len(unknown) > 0 {
		return fmt.Errorf("unknown fields: %v", unknown)
	}
	defaulting.Default(object.Object, shape)
	validator, _, err := validation.NewSchemaValidator(props)
	if err != nil {
		return err
	}
	faults, _ := cel.NewValidator(shape, true, celconfig.PerCallLimit).Validate(ctx, nil, shape, object.Object, nil, celconfig.RuntimeCELCostBudget)
	return append(faults, validation.ValidateCustomResource(nil, object.Object, validator)...).ToAggregate()
}
