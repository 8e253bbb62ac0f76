package dataplane

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/weirmesh/weir/"

// importRule forbids imports. A name stands for a package and all below it, or
// with "$" at its end for that package alone. One that starts with "./" is of this module.
type importRule struct {
	packages  []string
	forbidden []string
	except    []string
	direct    bool // what those imports import in turn does not count
	reason    string
}

var importRules = []importRule{
	{
		packages:  []string{"./cmd/weir-proxy"},
		forbidden: []string{"k8s.io", "sigs.k8s.io"},
		reason:    "the Kubernetes libraries double the memory of every sidecar",
	},
	{
		packages:  []string{"./cmd/weir-proxy"},
		forbidden: []string{"github.com/prometheus"},
		reason:    "a scrape through the client library takes ten times the memory of its text",
	},
	{
		packages:  []string{"./cmd/weir-proxy"},
		forbidden: []string{"go.opentelemetry.io"},
		reason:    "its SDK and generated code would be resident in every sidecar, with tracing off too",
	},
	{
		packages:  []string{"./cmd/weir-agent"},
		forbidden: []string{"k8s.io", "sigs.k8s.io"},
		reason:    "the Kubernetes libraries would double the memory of every node's agent",
	},
	{
		packages:  []string{"./endpoints"},
		forbidden: []string{"k8s.io", "sigs.k8s.io", "./netpoll", "./dataplane", "./controlplane"},
		reason:    "both planes share this vocabulary, so each links whatever it imports",
	},
	{
		packages:  []string{"./endpoints$"},
		forbidden: []string{"net", "os", "io", "bufio", "log", "syscall", "context", "github.com", "golang.org", "google.golang.org", "go.yaml.in"},
		except:    []string{"net/netip", "./endpoints/internal/field", "./internal/mesh"},
		direct:    true, // fmt and the types of crypto/tls bring os and net with them
		reason:    "packages that do no I/O import the model, so its sources are packages of their own",
	},
	{
		packages:  []string{"./netpoll"},
		forbidden: []string{"net/http", "github.com", "golang.org", "google.golang.org"},
		except:    []string{"golang.org/x/sys/unix", "./netpoll"},
		reason:    "netpoll knows no HTTP and nothing of the mesh, and is usable alone",
	},
	{
		packages:  []string{"./dataplane"},
		forbidden: []string{"./controlplane", "./cmd", "./e2e"},
		reason:    "the planes meet only in endpoints and the discovery protocol",
	},
	{
		packages:  []string{"./controlplane"},
		forbidden: []string{"./dataplane", "./netpoll", "./cmd", "./e2e"},
		reason:    "the planes meet only in endpoints and the discovery protocol",
	},
	{
		packages:  []string{"./e2e/bench/peer", "./e2e/demo"},
		forbidden: []string{"k8s.io", "sigs.k8s.io"},
		reason:    "a larger heap would slow the benchmark's peers, and the demo must build quickly",
	},
	{
		packages:  []string{"./cmd/weir$", "./cmd/weir-proxy$", "./cmd/weir-controller$", "./cmd/weir-agent$"},
		forbidden: []string{"./dataplane/test", "./e2e", "testing"},
		reason:    "test code is no part of a program",
	},
	{
		packages:  withoutIO,
		forbidden: []string{"net", "os", "io", "bufio", "log", "syscall", "context", "crypto", "golang.org/x/sys"},
		except:    []string{"net/netip", "net/url"},
		direct:    true, // fmt and the types of crypto/tls bring os and net with them
		reason:    "decisions do no I/O, so that tests can drive them with bytes, a clock and a seed",
	},
	{
		packages:  withoutIO,
		forbidden: []string{"./"},
		except:    slices.Concat(withoutIO, []string{"./endpoints$", "./internal/debugapi"}),
		direct:    true,
		reason:    "what does no I/O uses only what does none",
	},
}

var withoutIO = append(parts("route access edge ratelimit exchange message pool balance health http1 http2 grpc detect fault stats list trace"), "./netpoll/buffer")

// layers has the data plane's parts from the top down. Each imports only from those below its own.
var layers = [][]string{
	parts("admin"),
	parts("proxy"),
	parts("accept/inbound accept/outbound accept/standalone"),
	parts("accept"),
	parts("h1relay h2relay"),
	parts("tunnel"),
	parts("stage"),
	parts("upstream"),
	parts("observe secure mux redirect probe"),
	parts("exchange"),
	parts("route access"),
	parts("edge"),
	parts("message pool ratelimit"),
	parts("balance health detect stats tap otlp looplog"),
	parts("http2 grpc"),
	parts("http1 fault list trace flush"),
}

const partsFolder = "./dataplane/internal/"

func parts(names string) (packages []string) {
	for name := range strings.FieldsSeq(names) {
		packages = append(packages, partsFolder+name)
	}
	return packages
}

func TestEachPartImportsOnlyFromLowerLayers(t *testing.T) {
	layerOf := func(pkg string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, "./"+strings.TrimPrefix(pkg, module)) })
	}
	for pkg, imports := range importGraph(t) {
		if !within(pkg, partsFolder) {
			continue
		}
		if layerOf(pkg) < 0 {
			t.Errorf("%s has no layer", pkg)
		}
		for _, imported := range imports {
			if within(imported, partsFolder) && layerOf(imported) <= layerOf(pkg) {
				t.Errorf("%s imports %s, which is not below it", pkg, imported)
			}
		}
	}
}

func TestImportsRunOneWay(t *testing.T) {
	graph := importGraph(t)
	for _, rule := range importRules {
		for _, name := range rule.packages {
			found := false
			for pkg := range graph {
				if within(pkg, name) {
					found = true
					if chain := rule.breach(graph, pkg); chain != nil {
						t.Errorf("%s\nis forbidden: %s", strings.Join(chain, "\n\timports "), rule.reason)
					}
				}
			}
			if !found {
				t.Errorf("a rule names %s, which does not exist", name)
			}
		}
	}
}

func TestImportRulesFindAnIndirectBreach(t *testing.T) {
	rule := importRule{forbidden: []string{"k8s.io"}}
	want := []string{module + "cmd/weir-controller", module + "controlplane", "k8s.io/api/core/v1"}
	graph := map[string][]string{want[0]: {"fmt", want[1]}, want[1]: {"k8s.iota", want[2]}}
	if got := rule.breach(graph, want[0]); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// breach is the shortest chain of imports from pkg to a forbidden package.
func (r importRule) breach(graph map[string][]string, pkg string) []string {
	seen := make(map[string]bool)
	for chains := [][]string{{pkg}}; len(chains) > 0; chains = chains[1:] {
		for _, next := range graph[chains[0][len(chains[0])-1]] {
			chain := append(slices.Clone(chains[0]), next)
			if within(next, r.forbidden...) && !within(next, r.except...) {
				return chain
			}
			if !r.direct && !seen[next] {
				seen[next] = true
				chains = append(chains, chain)
			}
		}
	}
	return nil
}

func within(pkg string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		if rest, ours := strings.CutPrefix(name, "./"); ours {
			name = module + rest
		}
		return pkg+"$" == name || strings.HasPrefix(pkg+"/", strings.TrimSuffix(name, "/")+"/")
	})
}

// importGraph maps each part of the data plane, and each package that the programs link, to its imports.
func importGraph(t *testing.T) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{.ImportPath}} {{join .Imports " "}}`,
		module+"cmd/...", module+"dataplane/internal/...", module+"e2e/bench/peer", module+"e2e/demo")
	var complaints strings.Builder
	list.Stderr = &complaints
	out, err := list.Output()
	if err != nil {
		t.Fatalf("go list: %v\n%s", err, &complaints)
	}
	graph := make(map[string][]string)
	for line := range strings.Lines(string(out)) {
		names := strings.Fields(line)
		graph[names[0]] = names[1:]
	}
	return graph
}
