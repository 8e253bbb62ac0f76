package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

const (
	settingsPath = "/api/v1/namespaces/weir-system/configmaps/weir-config"

	// Statuses as a controller writes them that does not combine policies, and one that does.
	unranked = "{conditions: [{type: Accepted, status: 'True', reason: Accepted}]}"
	ranked   = "{rank: Port, conditions: [{type: Accepted, status: 'True', reason: Accepted}]}"
)

func toJSON(t *testing.T, format string, args ...any) string {
	t.Helper()
	text, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// shopWith is a sound installation, and two meshed pods of one workload. Each
// policy is "NAME SPEC", and they go from the oldest.
func shopWith(t *testing.T, status string, policies ...string) map[string]string {
	t.Helper()
	pod := func(name string) string {
		return toJSON(t, `{metadata: {namespace: shop, name: %s, uid: %[1]s, labels: {app: web}, ownerReferences: [{uid: web, controller: true}]}, spec: {
  initContainers: [{name: weir-init, args: [--skip-inbound-ports, '443,7000-7010']}, {name: weir-proxy, image: proxy.test/weir-proxy}],
  containers: [{ports: [{name: http, containerPort: 8080, protocol: TCP}, {name: metrics, containerPort: 9090, protocol: TCP},
    {name: https, containerPort: 443, protocol: TCP}, {name: dns, containerPort: 53, protocol: UDP}]}]}}`, name)
	}
	var items []string
	for i, policy := range policies {
		name, spec, _ := strings.Cut(policy, " ")
		items = append(items, toJSON(t, "{metadata: {namespace: shop, name: %s, creationTimestamp: '2026-01-01T00:00:%02dZ'}, spec: {%s}, status: %s}", name, i, spec, status))
	}
	objects := installed()
	objects["/version"] = `{"gitVersion": "v1.33.0"}`
	objects["/apis/apps/v1/namespaces/weir-system/deployments/weir-controller"] = `{"spec": {"replicas": 1}, "status": {"readyReplicas": 1}}`
	objects["/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/weir-injector"] = `{}`
	objects["/apis/weirmesh.io/v1alpha1/namespaces/shop/servicepolicies"] = `{}`
	objects["/apis/weirmesh.io/v1alpha1/namespaces/shop/inboundpolicies"] = `{"items": [` + strings.Join(items, ",") + `]}`
	for _, kind := range []string{"deployments", "statefulsets", "daemonsets", "replicasets"} {
		objects["/apis/apps/v1/namespaces/shop/"+kind] = `{}`
	}
	objects["/api/v1/namespaces/shop/replicationcontrollers"], objects[shopJobs], objects[shopCronJobs] = `{}`, `{}`, `{}`
	objects["/api/v1/namespaces/shop/pods/web-1"] = pod("web-1")
	// The same object answers the dry run, as a pod with a sidecar.
	objects["/api/v1/namespaces/shop/pods"] = `{"spec": {"initContainers": [{"name": "weir-proxy"}]}, "items": [` + pod("web-1") + "," + pod("web-2") + `]}`
	return objects
}

var layered = []string{
	"deny allow: {}",
	"scrapes ports: [metrics], mtls: Permissive, allow: {cidrs: [10.0.0.0/8]}",
	"web podSelector: {matchLabels: {app: web}}, mtls: Strict, allow: {serviceAccounts: [{name: cart}]}",
	"ops podSelector: {matchLabels: {app: web}}, allow: {namespaces: [ops]}",
	"bound ports: [http, 81], maxRequests: 10, allow: {mode: Audit, namespaces: [ops]}",
}

func TestInboundShowsEachPortsRuleAndWhereItsFieldsCameFrom(t *testing.T) {
	serveObjects(t, shopWith(t, ranked, layered...))
	const want = `The inbound rules of shop/web-1

PORT            FIELD        VALUE             FROM
81              mtls         Strict            InboundPolicy web
81              allow        shop/cart, ops/*  InboundPolicy ops, web
81              audit        ops/*             InboundPolicy bound
81              maxRequests  10                InboundPolicy bound
8080 (http)     mtls         Strict            InboundPolicy web
8080 (http)     allow        shop/cart, ops/*  InboundPolicy ops, web
8080 (http)     audit        ops/*             InboundPolicy bound
8080 (http)     maxRequests  10                InboundPolicy bound
9090 (metrics)  mtls         Permissive        InboundPolicy scrapes
9090 (metrics)  allow        10.0.0.0/8        InboundPolicy scrapes
9090 (metrics)  maxRequests  none              default
other           mtls         Strict            InboundPolicy web
other           allow        shop/cart, ops/*  InboundPolicy ops, web
other           maxRequests  none              default

Ports that no policy covers: 443, 7000-7010, 16020
Port 16020 is the sidecar's own, for its metrics and probes.
`
	if got := execute(t, "", "weir", "inbound", "web-1"); got != (outcome{stdout: want}) {
		t.Errorf("got %+v", got)
	}
	const wantJSON = `{"port":9090,"names":["metrics"],"mtls":{"value":"Permissive","from":["scrapes"]},` +
		`"allow":{"value":{"cidrs":["10.0.0.0/8"]},"from":["scrapes"]},"audit":{"value":null},"maxRequests":{"value":0}}`
	if got := execute(t, "", "weir", "inbound", "web-1", "-o", "json"); !strings.Contains(got.stdout, wantJSON) {
		t.Errorf("got %+v", got)
	}
}

func TestInboundShowsWhichPortsNameTheirCallers(t *testing.T) {
	serveObjects(t, shopWith(t, ranked, "named callerIdentity: Header", "scrapes ports: [metrics], callerIdentity: None"))
	want := regexp.MustCompile(`(?s)\(http\) +callerIdentity +Header +InboundPolicy named\n.*\(metrics\) +callerIdentity +None +InboundPolicy scrapes\n`)
	if got := execute(t, "", "weir", "inbound", "web-1"); !want.MatchString(got.stdout) {
		t.Errorf("got %+v", got)
	}
	if got := execute(t, "", "weir", "inbound", "web-1", "-o", "json"); !strings.Contains(got.stdout, `"callerIdentity":{"value":"Header","from":["named"]}`) {
		t.Errorf("got %+v", got)
	}
}

func TestInboundShowsTheChartsModeOrSaysThatItMayNotReadIt(t *testing.T) {
	objects := shopWith(t, ranked, "scrapes ports: [metrics], mtls: Permissive")
	for settings, want := range map[string]string{
		strings.Replace(objects[settingsPath], "logLevel", "strict: true, logLevel", 1): "Strict",
		forbidden: "unknown",
	} {
		objects[settingsPath] = settings
		serveObjects(t, objects)
		got := execute(t, "", "weir", "inbound", "web-1")
		if got.exitCode != 0 || !regexp.MustCompile(`(?s)mtls +Permissive +InboundPolicy scrapes.*other +mtls +`+want+` +chart values`).MatchString(got.stdout) {
			t.Errorf("want %s in %+v", want, got)
		}
	}
}

func TestInboundShowsWhatAControllerThatDoesNotCombineEnforces(t *testing.T) {
	serveObjects(t, shopWith(t, unranked, layered...))
	got := execute(t, "", "weir", "inbound", "web-1")
	if !regexp.MustCompile(`(?s)\(http\) +allow +anybody.*other +allow +nobody +InboundPolicy deny`).MatchString(got.stdout) || !strings.Contains(got.stderr, "does not combine") {
		t.Errorf("got %+v", got)
	}
}

func TestCheckListsThePortsThatAnUpgradeChanges(t *testing.T) {
	const who = "- shop/web-1 and 1 more of its workload, "
	for name, c := range map[string]struct{ policies, want []string }{
		"a port inherits a default deny": {
			[]string{"deny mtls: Strict, allow: {}", "bound ports: [http], maxRequests: 10"},
			[]string{"port 8080 (http): mtls is Permissive and becomes Strict (InboundPolicy deny); allow is anybody and becomes nobody (InboundPolicy deny)"},
		},
		"a policy that was ignored admits callers": {
			[]string{"z allow: {}", "scrapes ports: [metrics], allow: {}", "a podSelector: {matchLabels: {app: web}}, allow: {namespaces: [ops]}"},
			[]string{
				"port 8080 (http): allow is nobody and becomes ops/* (InboundPolicy a)",
				"any other port: allow is nobody and becomes ops/* (InboundPolicy a)",
			},
		},
		"a port comes to share a bound": {
			[]string{"one ports: [80], maxRequests: 10", "both ports: [80, 81], maxRequests: 10"},
			[]string{"port 80: maxRequests is the 10 of InboundPolicy one and becomes that of InboundPolicy both, which different ports share"},
		},
		"only the source of a field changes": {
			policies: []string{"z mtls: Strict, maxRequests: 10", "a mtls: Strict, maxRequests: 10"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			serveObjects(t, shopWith(t, unranked, c.policies...))
			want := "ok       An upgrade to this release keeps every port's rule\n"
			if len(c.want) > 0 {
				want = strings.Replace(want, "ok     ", "warning", 1)
				for _, line := range c.want {
					want += "         " + who + line + "\n"
				}
				want += "         In this release"
			}
			if got := execute(t, "", "weir", "check", "-n", "shop"); got.exitCode != 0 || !strings.Contains(got.stdout, want) {
				t.Errorf("want %s\nin %+v", want, got)
			}

			serveObjects(t, shopWith(t, ranked, c.policies...))
			if got := execute(t, "", "weir", "check", "-n", "shop"); got.exitCode != 0 || strings.Contains(got.stdout, "upgrade") {
				t.Errorf("after the upgrade, got %+v", got)
			}
		})
	}
}

const shopJobs, shopCronJobs = "/apis/batch/v1/namespaces/shop/jobs", "/apis/batch/v1/namespaces/shop/cronjobs"

func TestCheckListsWhatAnUpgradeChangesForWorkloadsThatHaveNoPod(t *testing.T) {
	template := func(metadata string) string {
		return "template: {metadata: {" + metadata + "}, spec: {containers: [{ports: [{name: http, containerPort: 8080, protocol: TCP}]}]}}"
	}
	objects := shopWith(t, unranked, "deny allow: {}", "bound ports: [http], maxRequests: 10")
	objects["/apis/apps/v1/namespaces/shop/deployments"] = toJSON(t, `{items: [
  {metadata: {namespace: shop, name: web}, spec: {%s}}, {metadata: {namespace: shop, name: idle}, spec: {replicas: 0, %s}},
  {metadata: {namespace: shop, name: unmeshed}, spec: {%s}}, {metadata: {namespace: shop, name: skipping}, spec: {%s}}]}`,
		template("labels: {app: web}"), template("labels: {app: idle}"),
		template("labels: {weirmesh.io/inject: disabled}"), template("annotations: {weirmesh.io/skip-inbound-ports: '8080'}"))
	objects[shopCronJobs] = toJSON(t, "{items: [{metadata: {namespace: shop, name: report}, spec: {jobTemplate: {spec: {%s}}}}]}", template(""))
	objects[shopJobs] = toJSON(t, `{items: [
  {metadata: {namespace: shop, name: report-1, ownerReferences: [{kind: CronJob, controller: true}]}, spec: {%s}},
  {metadata: {namespace: shop, name: done}, spec: {%[1]s}, status: {conditions: [{type: Complete, status: 'True'}]}}]}`, template(""))
	const change = ", port 8080 (http): allow is anybody and becomes nobody (InboundPolicy deny)\n         "
	const listed = "- shop/web-1 and 1 more of its workload" + change + "- the next pods of deployments/idle in shop" + change
	expect := func(want string) {
		t.Helper()
		serveObjects(t, objects)
		if got := execute(t, "", "weir", "check", "-n", "shop"); !strings.Contains(got.stdout, want) {
			t.Errorf("want %s\nin %+v", want, got)
		}
	}
	expect(listed + "- the next pods of cronjobs/report in shop" + change + "In this release")
	objects[shopCronJobs] = forbidden
	expect(listed + "- some workloads could not be read")
}

func TestCheckDoesNotTakeAPolicyWithNoStatusForAnOldController(t *testing.T) {
	serveObjects(t, shopWith(t, "{}", layered...))
	if got := execute(t, "", "weir", "check", "-n", "shop"); !strings.Contains(got.stdout, "has not seen it") || strings.Contains(got.stdout, "An upgrade") {
		t.Errorf("got %+v", got)
	}
}

func TestCheckOnlyWarnsOfADefaultThatLacksPodsOrPorts(t *testing.T) {
	for _, c := range []struct {
		spec, accepted, reason, conflicted string
		exitCode                           int
	}{
		{"mtls: Strict", "True", "PartlyAccepted", "False", 0},
		{"mtls: Strict", "False", "TargetNotFound", "False", 0},
		{"ports: [stats], mtls: Permissive", "False", "TargetNotFound", "False", 0},
		{"ports: [htpp], mtls: Strict", "False", "TargetNotFound", "False", exitProblem},
		{"mtls: Permissive", "False", "Conflicted", "True", exitProblem},
		{"podSelector: {matchLabels: {app: job}}", "False", "TargetNotFound", "False", exitProblem},
		{"podSelector: {matchLabels: {'a b': c}}", "False", "Invalid", "False", exitProblem},
	} {
		status := fmt.Sprintf("{rank: Port, conditions: [{type: Accepted, status: '%s', reason: %s, message: why}, {type: Conflicted, status: '%s'}]}", c.accepted, c.reason, c.conflicted)
		serveObjects(t, shopWith(t, status, "p "+c.spec))
		if got := execute(t, "", "weir", "check", "-n", "shop"); got.exitCode != c.exitCode || !strings.Contains(got.stdout, "shop/p: why") {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

var narrow = []string{
	`orders ports: [http], rateLimit: {perCaller: {requests: 600, per: 1m, burst: 20}}, allow: {serviceAccounts: [{name: cart}], rules: [
		{namespaces: [ops], http: [{methods: [GET, HEAD], path: /health}, {pathPrefix: /debug}]},
		{serviceAccounts: [{name: bill}], grpc: [{service: shop.Orders, methods: [Get]}, {service: shop.Stock}]}]}`,
	"trial ports: [metrics], allow: {mode: Audit, rules: [{cidrs: [10.0.0.0/8], http: [{path: /metrics}]}]}",
	"total ports: [http], rateLimit: {total: {requests: 100}}",
}

func TestInboundShowsRulesForRequestsAndRateLimits(t *testing.T) {
	serveObjects(t, shopWith(t, ranked, narrow...))
	const want = `
8080 (http)     allow                shop/cart                                         InboundPolicy orders
8080 (http)     allow                ops/*: GET, HEAD /health                          InboundPolicy orders
8080 (http)     allow                ops/*: any method under /debug                    InboundPolicy orders
8080 (http)     allow                shop/bill: Get of gRPC service shop.Orders        InboundPolicy orders
8080 (http)     allow                shop/bill: any method of gRPC service shop.Stock  InboundPolicy orders
8080 (http)     maxRequests          none                                              default
8080 (http)     rateLimit.total      100 per 1s, burst 100                             InboundPolicy total
8080 (http)     rateLimit.perCaller  600 per 1m, burst 20                              InboundPolicy orders
9090 (metrics)  mtls                 Permissive                                        chart values
9090 (metrics)  allow                anybody                                           default
9090 (metrics)  audit                10.0.0.0/8: any method /metrics                   InboundPolicy trial
`
	// This API server forwards no port, so the sidecar cannot be asked.
	if got := execute(t, "", "weir", "inbound", "web-1"); got.exitCode != 0 || !strings.Contains(got.stdout, want) || !strings.Contains(got.stderr, "new enough for these rules is unknown") {
		t.Errorf("got %+v", got)
	}
	got := execute(t, "", "weir", "inbound", "web-1", "-o", "json")
	for _, want := range []string{
		`"rules":[{"namespaces":["ops"],"http":[{"methods":["GET","HEAD"],"path":"/health"},{"pathPrefix":"/debug"}]},`,
		`"perCallerRate":{"value":{"requests":600,"per":"1m","burst":20},"from":["orders"]}`,
	} {
		if !strings.Contains(got.stdout, want) {
			t.Errorf("want %s in %+v", want, got)
		}
	}
}
