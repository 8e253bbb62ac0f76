//go:build e2e

package monitoring

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/weirmesh/weir/internal/testenv"
)

type object struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Data     map[string]string
	Spec     struct {
		ruleGroups
		Template corev1.PodTemplateSpec
		// Of a PodMonitor.
		Selector            struct{ MatchLabels labels.Set }
		PodMetricsEndpoints []struct{ Port string }
	}
}

func helm(t *testing.T, values string) (string, error) {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.NeedProgram(t, "helm"), "template", "weir", chart,
		"--namespace", "weir-system", "--kube-version", "1.34.0", "--set", "image.registry=local.test,"+values).CombinedOutput()
	return string(out), err
}

// render returns the chart's objects, by "kind/name".
func render(t *testing.T, values string) map[string]object {
	t.Helper()
	out, err := helm(t, values)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	objects := map[string]object{}
	for document := range strings.SplitSeq(out, "\n---\n") {
		var o object
		must(t, yaml.Unmarshal([]byte(document), &o))
		objects[o.Kind+"/"+o.Metadata.Name] = o
	}
	return objects
}

func TestChartShipsTheDashboardsAndRulesAsTheyAre(t *testing.T) {
	objects := render(t, "metrics.dashboards.enabled=true,metrics.dashboards.namespace=grafana,"+
		"metrics.podMonitor.enabled=true,metrics.podMonitor.labels.release=a,"+
		"metrics.prometheusRule.enabled=true,metrics.prometheusRule.labels.release=a,metrics.prometheusRule.runbookURL=https://wiki.example/weir")
	for _, name := range []string{"weir-overview", "weir-service", "weir-routes", "weir-pools", "weir-callers", "weir-encryption", "weir-health"} {
		o := objects["ConfigMap/"+name+"-dashboard"]
		if o.Metadata.Namespace != "grafana" || o.Metadata.Labels["grafana_dashboard"] != "1" ||
			strings.TrimSpace(o.Data[name+".json"]) != strings.TrimSpace(read(t, filepath.Join(chart, "dashboards", name+".json"))) {
			t.Errorf("%s has %+v, or is not its file", name, o.Metadata)
		}
	}
	for _, name := range []string{"PodMonitor/weir-proxy", "PodMonitor/weir-controller", "PodMonitor/weir-agent", "PrometheusRule/weir"} {
		if labels := objects[name].Metadata.Labels; labels["release"] != "a" {
			t.Errorf("%s has the labels %v", name, labels)
		}
	}
	shipped := map[string]rule{}
	for _, group := range objects["PrometheusRule/weir"].Spec.Groups {
		for _, r := range group.Rules {
			shipped[r.Alert] = r
		}
	}
	for _, want := range rules(t) {
		if got := shipped[want.Alert]; got.Expr != want.Expr || got.Annotations["summary"] != want.Annotations["summary"] ||
			got.Annotations["runbook_url"] != "https://wiki.example/weir#"+strings.ToLower(want.Alert) {
			t.Errorf("%s is shipped as %+v", want.Alert, got)
		}
	}
}

func TestScrapeAnnotationsAreOptInAndGiveWayToTheControllersOwn(t *testing.T) {
	for values, want := range map[string]string{
		"metrics.scrapeAnnotations=false": "",
		"metrics.scrapeAnnotations=true":  "8080",
		`metrics.scrapeAnnotations=true,controller.podAnnotations.prometheus\.io/scrape=no`: "",
	} {
		objects := render(t, values)
		if got := objects["Deployment/weir-controller"].Spec.Template.Annotations; got["prometheus.io/port"] != want {
			t.Errorf("%s gives %v", values, got)
		}
		if got := objects["DaemonSet/weir-agent"].Spec.Template.Annotations; (got["prometheus.io/port"] == "16020") != strings.Contains(values, "=true") {
			t.Errorf("%s gives the agent %v", values, got)
		}
		if config := objects["ConfigMap/weir-config"].Data["sidecar.yaml"]; strings.Contains(config, "scrapeAnnotations: true") != strings.Contains(values, "=true") {
			t.Errorf("%s gives sidecars %s", values, config)
		}
	}
}

func TestEachWayToScrapeReachesTheControllerAndTheAgentOnce(t *testing.T) {
	monitored, annotated := render(t, "metrics.podMonitor.enabled=true"), render(t, "metrics.scrapeAnnotations=true")
	rule := regexp.MustCompile(`regex: (.+)`).FindStringSubmatch(read(t, "../../docs/guides/monitor.md"))[1]
	for name, want := range map[string]int32{"Deployment/weir-controller": 8080, "DaemonSet/weir-agent": 16020} {
		pod, reached := monitored[name].Spec.Template, map[string][]int32{}
		container := pod.Spec.Containers[0]
		for _, port := range container.Ports {
			reach := func(way string) { reached[way] = append(reached[way], port.ContainerPort) }
			for _, o := range monitored {
				for _, endpoint := range o.Spec.PodMetricsEndpoints {
					if endpoint.Port == port.Name && o.Spec.Selector.MatchLabels.AsSelector().Matches(labels.Set(pod.Labels)) {
						reach("PodMonitors")
					}
				}
			}
			if a := annotated[name].Spec.Template.Annotations; a["prometheus.io/scrape"] == "true" && a["prometheus.io/port"] == strconv.Itoa(int(port.ContainerPort)) {
				reach("annotations")
			}
			if regexp.MustCompile("^(?:" + rule + ")$").MatchString("Running;" + container.Name + ";" + port.Name) {
				reach("the manual's configuration")
			}
		}
		for _, way := range []string{"PodMonitors", "annotations", "the manual's configuration"} {
			if !slices.Equal(reached[way], []int32{want}) {
				t.Errorf("with %s, %s is scraped on the ports %v, want %d", way, name, reached[way], want)
			}
		}
	}
}

func TestTwoWaysToScrapeAreRefused(t *testing.T) {
	if out, err := helm(t, "metrics.scrapeAnnotations=true,metrics.podMonitor.enabled=true"); err == nil || !strings.Contains(out, "choose one") {
		t.Errorf("got %v: %.300s", err, out)
	}
}
