//go:build e2e

package controlplane

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/weirmesh/weir/controlplane/internal/routes"
	"github.com/weirmesh/weir/endpoints"
)

const inForce = "Accepted=True/Accepted ResolvedRefs=True/ResolvedRefs"

// TestRoutesReachSidecarsWhileTheirCRDsComeAndGo has one controller from first to last.
func TestRoutesReachSidecarsWhileTheirCRDsComeAndGo(t *testing.T) {
	t.Parallel()
	r := newRouteRig(t)
	first := r.start(func(*http.Request) {})
	web := r.subscribe(first, "till", r.service("web"))
	r.service("v1")
	r.awaitRules(web, "no routes")

	r.installCRDs("standard")
	route := r.route(routes.HTTP, "web", `[{backendRefs: [{name: v1, port: 80}]}]`)
	r.awaitRules(web, "/>v1")
	r.awaitStatus(route, "web: "+inForce)
	for name, test := range map[string]func(*routeRig, *routeReplica){
		"backends come and go":              backendsComeAndGo,
		"a rejected edit answers 500":       rejectedEditAnswers500,
		"a consumer route is its own":       consumerRouteIsItsOwn,
		"a GRPCRoute displaces HTTPRoutes":  grpcRouteDisplacesHTTPRoutes,
		"other controllers' entries stay":   otherControllersEntriesStay,
		"a late replica waits, and follows": lateReplicaWaitsAndFollows,
	} {
		t.Run(name, func(t *testing.T) { test(&routeRig{t: t, cluster: r.cluster, api: r.api}, first) })
	}

	r.installCRDs("experimental")
	// For another second, the controller's watch reads this by the old schema.
	r.route(routes.HTTP, "web", `[{backendRefs: [{name: v1, port: 80}], retry: {attempts: 2}}]`)
	r.awaitRules(web, "/>v1+retry")
	t.Run("every field arrives", func(t *testing.T) { everyFieldArrives(&routeRig{t: t, cluster: r.cluster, api: r.api}, first) })
	// The route is not written again: it only reads differently.
	crds := r.installCRDs("standard")
	r.awaitRules(web, "/>v1")

	for _, crd := range crds {
		must(t, r.api.Delete(t.Context(), crd))
		await(t, "the CRD to go", func() bool { return apierrors.IsNotFound(r.api.Get(t.Context(), client.ObjectKeyFromObject(crd), crd)) })
	}
	r.awaitRules(web, "no routes")
	r.installCRDs("experimental")
	route = r.route(routes.GRPC, "web", `[{matches: [{method: {service: a.B}}], backendRefs: [{name: v1, port: 80}]}]`)
	r.awaitRules(web, "a.B>v1")
	r.awaitStatus(route, "web: "+inForce)
}

func backendsComeAndGo(r *routeRig, replica *routeReplica) {
	route := r.route(routes.HTTP, "split", `[{backendRefs: [{name: v1, port: 80}, {name: late, port: 80}]}]`)
	r.awaitStatus(route, "split: Accepted=False/NoMatchingParent ResolvedRefs=False/BackendNotFound")
	caller := r.subscribe(replica, "shop", r.service("split"))
	r.awaitRules(caller, "/>v1,500")
	r.awaitStatus(route, "split: Accepted=True/Accepted ResolvedRefs=False/BackendNotFound")
	r.service("late")
	r.awaitRules(caller, "/>v1,late")
	r.awaitStatus(route, "split: "+inForce)

	late := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "late"}}
	must(r.t, r.api.Delete(r.t.Context(), late))
	r.awaitRules(caller, "/>v1,500")
	r.awaitStatus(route, "split: Accepted=True/Accepted ResolvedRefs=False/BackendNotFound")
	late.Spec = corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.test"}
	must(r.t, r.api.Create(r.t.Context(), late))
	r.awaitStatus(route, "split: Accepted=True/Accepted ResolvedRefs=False/InvalidKind")
	must(r.t, r.api.Delete(r.t.Context(), route))
	r.awaitRules(caller, "no routes")
}

func rejectedEditAnswers500(r *routeRig, replica *routeReplica) {
	caller := r.subscribe(replica, "shop", r.service("edited"))
	edit := func(header string) {
		route := r.route(routes.HTTP, "edited", fmt.Sprintf(`[
			{matches: [{path: {value: /admin}}], backendRefs: [{name: v1, port: 80}], filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [%s]}}]},
			{backendRefs: [{name: web, port: 80}]}]`, header))
		if header == "cookie" {
			r.awaitRules(caller, "/admin>v1 />web")
			r.awaitStatus(route, "edited: "+inForce)
		} else {
			r.awaitRules(caller, "/admin> />web")
			r.awaitStatus(route, "edited: "+inForce+" PartiallyInvalid=True/UnsupportedValue")
		}
	}
	edit("cookie")
	edit("content-length")
	edit("cookie")
}

func consumerRouteIsItsOwn(r *routeRig, replica *routeReplica) {
	addr := r.service("shared")
	inside, outside := r.subscribe(replica, "till", addr), r.subscribe(replica, "other", addr)
	route := r.apply(routeDocument(routes.HTTP, "till", "mine",
		`{parentRefs: [{group: "", kind: Service, namespace: shop, name: shared}], rules: [{backendRefs: [{namespace: shop, name: v1, port: 80}]}]}`))
	r.awaitRules(inside, "/>v1")
	r.awaitRules(outside, "no routes")
	r.awaitStatus(route, "shared: "+inForce)
	r.route(routes.HTTP, "shared", `[{backendRefs: [{name: web, port: 80}]}]`)
	r.awaitRules(outside, "/>web")
	r.awaitRules(inside, "/>v1")
	must(r.t, r.api.Delete(r.t.Context(), route))
	r.awaitRules(inside, "/>web")
}

func grpcRouteDisplacesHTTPRoutes(r *routeRig, replica *routeReplica) {
	caller := r.subscribe(replica, "shop", r.service("both"))
	older := r.route(routes.HTTP, "both", `[{backendRefs: [{name: web, port: 80}]}]`)
	r.awaitStatus(older, "both: "+inForce)
	newer := r.route(routes.GRPC, "both", `[{backendRefs: [{name: v1, port: 80}]}]`)
	r.awaitRules(caller, ">v1")
	r.awaitStatus(newer, "both: "+inForce)
	r.awaitStatus(older, "both: Accepted=False/Conflicted ResolvedRefs=True/ResolvedRefs")
	must(r.t, r.api.Delete(r.t.Context(), newer))
	r.awaitRules(caller, "/>web")
	r.awaitStatus(older, "both: "+inForce)
}

func otherControllersEntriesStay(r *routeRig, _ *routeReplica) {
	r.service("mixed")
	document := func(parents string) string {
		return routeDocument(routes.HTTP, "shop", "mixed", "{parentRefs: ["+parents+"]}")
	}
	route := r.apply(document(`{name: edge}`))
	must(r.t, r.api.Status().Patch(r.t.Context(), route, client.RawPatch(types.MergePatchType, []byte(`{"status": {"parents": [{
		"parentRef": {"name": "edge"}, "controllerName": "example.test/edge",
		"conditions": [{"type": "Accepted", "status": "True", "reason": "Accepted", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}]}]}}`))))
	theirs := r.status(route)
	r.apply(document(`{name: edge}, {group: "", kind: Service, name: mixed}`))
	r.awaitStatus(route, "edge: mixed: "+inForce)
	r.apply(document(`{name: edge}`))
	r.awaitStatus(route, "edge:")
	if now := r.status(route); !reflect.DeepEqual(now, theirs) {
		r.t.Errorf("the other controller's entry went from %+v to %+v", theirs, now)
	}

	r.apply(document(`{group: "", kind: Service, name: mixed}`))
	r.awaitStatus(route, "edge: mixed: "+inForce)
	must(r.t, r.api.Status().Patch(r.t.Context(), route, client.RawPatch(types.MergePatchType, []byte(`{"status": {"parents": []}}`))))
	r.awaitStatus(route, "mixed: "+inForce)
	r.apply(document(`{name: edge}`))
	r.awaitStatus(route, "")
}

func lateReplicaWaitsAndFollows(r *routeRig, _ *routeReplica) {
	addr := r.service("early")
	r.route(routes.GRPC, "early", `[{backendRefs: [{name: v1, port: 80}]}]`)
	asked, answer := make(chan struct{}), make(chan struct{})
	hold := sync.OnceFunc(func() { close(asked); <-answer })
	late := r.start(func(request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "/grpcroutes") {
			hold()
		}
	})
	caller := r.subscribe(late, "shop", addr)
	<-asked
	r.awaitStatus(r.route(routes.GRPC, "early", `[{backendRefs: [{name: web, port: 80}]}]`), "early: "+inForce)
	select {
	case <-late.loaded:
		r.t.Error("it serves before it has the routes")
	default:
	}
	close(answer)
	r.awaitRules(caller, ">web")
	if first := describeRules(caller.first.Load()); first != ">web" {
		r.t.Errorf("its first answer was %q", first)
	}
	r.awaitStatus(r.route(routes.GRPC, "early", `[{backendRefs: [{name: v1, port: 80}]}]`), "early: "+inForce)
	r.awaitRules(caller, ">v1")
	if late.election.Leading() || late.statusWrites.Load() > 0 {
		r.t.Errorf("the follower wrote a status %d times", late.statusWrites.Load())
	}
}

func everyFieldArrives(r *routeRig, replica *routeReplica) {
	caller := r.subscribe(replica, "shop", r.service("full"))
	route := r.route(routes.HTTP, "full", `[
		{name: api,
		 matches: [{path: {value: /api}, method: POST, headers: [{name: X-A, value: a}], queryParams: [{type: RegularExpression, name: q, value: "b+"}]}],
		 filters: [
			{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: S, value: s}], add: [{name: A, value: a}], remove: [R]}},
			{type: URLRewrite, urlRewrite: {hostname: api.test, path: {type: ReplacePrefixMatch, replacePrefixMatch: /}}},
			{type: RequestMirror, requestMirror: {backendRef: {name: web, port: 80}, fraction: {numerator: 1, denominator: 3}}},
			{type: RequestMirror, requestMirror: {backendRef: {name: missing, port: 80}}},
			{type: RequestMirror, requestMirror: {backendRef: {name: v1, port: 80}, percent: 5}}],
		 backendRefs: [
			{name: v1, port: 80, weight: 0, filters: [{type: ResponseHeaderModifier, responseHeaderModifier: {remove: [Server]}}]},
			{name: web, port: 80}],
		 timeouts: {request: 0s, backendRequest: 1m30s},
		 retry: {codes: [502, 503], attempts: 3, backoff: 10ms}},
		{matches: [{path: {type: Exact, value: /old}}],
		 filters: [{type: RequestRedirect, requestRedirect: {scheme: https, hostname: new.test, port: 8443, path: {type: ReplaceFullPath, replaceFullPath: /new}}}]}]`)
	r.awaitStatus(route, "full: Accepted=True/Accepted ResolvedRefs=False/BackendNotFound")
	r.awaitRules(caller, "/api>v1,web+retry /old>")
	v1, web := endpoints.ServiceID{Namespace: "shop", Name: "v1", Port: 80}, endpoints.ServiceID{Namespace: "shop", Name: "web", Port: 80}
	want := []endpoints.Rule{{
		Route: "HTTPRoute shop/full", Name: "api",
		Matches: []endpoints.Match{{
			Path: endpoints.TextMatch{Type: endpoints.MatchPrefix, Value: "/api"}, Method: "POST",
			Headers: []endpoints.NamedMatch{{Name: "X-A", TextMatch: endpoints.TextMatch{Type: endpoints.MatchExact, Value: "a"}}},
			Query:   []endpoints.NamedMatch{{Name: "q", TextMatch: endpoints.TextMatch{Type: endpoints.MatchRegexp, Value: "b+"}}},
		}},
		Filters: []endpoints.Filter{
			{RequestHeaders: &endpoints.HeaderChanges{Set: []endpoints.Header{{Name: "S", Value: "s"}}, Add: []endpoints.Header{{Name: "A", Value: "a"}}, Remove: []string{"R"}}},
			{Rewrite: &endpoints.Rewrite{Hostname: "api.test", Path: &endpoints.PathChange{Prefix: true, Value: "/"}}},
			{Mirror: &endpoints.Mirror{Service: web, Numerator: 1, Denominator: 3}},
			{Mirror: &endpoints.Mirror{Service: v1, Numerator: 5, Denominator: 100}},
		},
		Backends: []endpoints.RuleBackend{
			{Service: v1, Filters: []endpoints.Filter{{ReplyHeaders: &endpoints.HeaderChanges{Remove: []string{"Server"}}}}},
			{Service: web, Weight: 1},
		},
		Timeouts: endpoints.RuleTimeouts{Request: new(time.Duration(0)), BackendRequest: new(90 * time.Second)},
		Retry:    &endpoints.RuleRetry{Codes: []int{502, 503}, Attempts: new(3), Backoff: 10 * time.Millisecond},
	}, {
		Route: "HTTPRoute shop/full", Name: "1",
		Matches: []endpoints.Match{{Path: endpoints.TextMatch{Type: endpoints.MatchExact, Value: "/old"}}},
		Filters: []endpoints.Filter{{Redirect: &endpoints.Redirect{Status: 302, Scheme: "https", Hostname: "new.test", Port: 8443, Path: &endpoints.PathChange{Value: "/new"}}}},
	}}
	if diff := cmp.Diff(want, caller.last.Load().Routes.Rules); diff != "" {
		r.t.Error(diff)
	}
}
