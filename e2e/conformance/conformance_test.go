//go:build e2e

package conformance

import (
	"io/fs"
	"os"
	"sync/atomic"
	"testing"

	"github.com/go-logr/logr"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	meshtests "sigs.k8s.io/gateway-api/conformance/tests/mesh"
	"sigs.k8s.io/gateway-api/conformance/utils/suite"
	"sigs.k8s.io/gateway-api/pkg/features"

	"github.com/weirmesh/weir/e2e/internal/gatewayapi"
	"github.com/weirmesh/weir/e2e/internal/harness"
)

// meshTests is how many the pinned version has. docs/reference/routes.md gives the same number.
const meshTests = 22

// claimed is every feature of a mesh, and those of routes that the mesh tests ask for.
func claimed() suite.FeaturesSet {
	return features.SetsToNamesSet(features.MeshCoreFeatures, features.MeshExtendedFeatures).Insert(
		features.SupportHTTPRoute,
		features.SupportGRPCRoute,
		features.SupportHTTPRouteParentRefPort,
		features.SupportHTTPRouteResponseHeaderModification,
		features.SupportHTTPRoute303RedirectStatusCode,
		features.SupportHTTPRoute307RedirectStatusCode,
		features.SupportHTTPRoute308RedirectStatusCode,
	)
}

func TestGatewayAPIMeshConformance(t *testing.T) {
	cluster := harness.Connect(t)
	cluster.InstallRouteCRDs(gatewayapi.Standard)
	cluster.MeshedNamespace() // which waits for the webhook

	log.SetLogger(logr.Discard())
	must(t, apiextensionsv1.AddToScheme(scheme.Scheme))
	config := cluster.Config()
	objects, err := client.New(config, client.Options{})
	must(t, err)
	// The suite's root package embeds these too, but would have all its tests of gateways compiled.
	manifests, err := gatewayapi.Folder(t.Context(), gatewayapi.Module+"/conformance")
	must(t, err)

	var passed atomic.Int32
	s, err := suite.NewConformanceTestSuite(suite.ConformanceOptions{
		ConfigurableOptions: suite.ConfigurableOptions{
			SupportedFeatures:    claimed().UnsortedList(),
			NamespaceLabels:      map[string]string{harness.InjectLabel: "enabled"},
			CleanupBaseResources: true,
			CleanupTestResources: true,
		},
		Client:     objects,
		Clientset:  cluster.API,
		RestConfig: config,
		ManifestFS: []fs.FS{os.DirFS(manifests)},
		Hook: func(t *testing.T, _ suite.ConformanceTest, _ *suite.ConformanceTestSuite) {
			if !t.Failed() && !t.Skipped() {
				passed.Add(1)
			}
		},
	})
	must(t, err)
	s.Setup(t, meshtests.MeshConformanceTests)
	// A subtest returns only when its parallel ones have.
	t.Run("suite", func(t *testing.T) { must(t, s.Run(t, meshtests.MeshConformanceTests)) })

	if all := len(meshtests.MeshConformanceTests); all != meshTests || passed.Load() != meshTests {
		t.Errorf("%d of the suite's %d tests ran and passed, want all of %d", passed.Load(), all, meshTests)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
