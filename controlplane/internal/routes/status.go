package routes

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	gatewayv1 "sigs.k8s.io/gateway-api/apis/v1"
)

// ControllerName marks Weir's entries in a route's status.
const ControllerName = "weirmesh.io/controller"

const (
	// maxEntries is the CRDs' limit on status.parents, for all controllers together.
	maxEntries = 32
	// These keep a route's status far below the size that the API server stores.
	maxSentences, maxSentenceBytes = 16, 400
)

// Report is what a route's status should say.
type Report struct {
	route      *Route
	conditions [][]metav1.Condition // for each of its parents
}

// Evaluate needs what [Attach] has returned for each of the route's parents, in its namespace.
func (r *Route) Evaluate(tables func(service types.NamespacedName) map[uint16]*Table, services Services) Report {
	report := Report{route: r}
	resolved := r.resolvedRefs(services)
	for _, parent := range r.parents {
		report.conditions = append(report.conditions, append(r.accepted(parent, tables(r.serviceOf(parent)), services), resolved))
	}
	return report
}

// accepted returns the condition Accepted, and PartiallyInvalid if that applies.
func (r *Route) accepted(parent gatewayv1.ParentReference, tables map[uint16]*Table, services Services) []metav1.Condition {
	rejected := func(why ...problem) []metav1.Condition {
		return []metav1.Condition{condition(gatewayv1.RouteConditionAccepted, metav1.ConditionFalse, why...)}
	}
	ports, why := services.parentPorts(&r.Spec, parent)
	if why != nil {
		return rejected(*why)
	}
	var held []string
	var notes []problem
	for _, port := range ports {
		if why := tables[port].rejected[r.String()]; why != nil {
			notes = append(notes, *why)
		} else {
			held = append(held, fmt.Sprintf("port %d", port))
		}
	}
	switch {
	case len(held) == 0:
		return rejected(notes...)
	case r.written == 0:
		return rejected(problem{gatewayv1.RouteReasonUnsupportedValue, "The route has no rules, so it matches no request."})
	case !r.hasValidRule():
		return rejected(r.invalid...)
	}
	notes = slices.Insert(notes, 0, problem{gatewayv1.RouteReasonAccepted, "In force for " + strings.Join(held, ", ") + "."})
	if namespace := r.Name.Namespace; r.serviceOf(parent).Namespace != namespace {
		notes = append(notes, problem{sentence: fmt.Sprintf("It applies only to callers in the namespace %s.", namespace)})
	}
	if r.hostnames {
		notes = append(notes, problem{sentence: "Its hostnames play no part where the parent is a Service."})
	}
	conditions := []metav1.Condition{condition(gatewayv1.RouteConditionAccepted, metav1.ConditionTrue, notes...)}
	if len(r.invalid) > 0 {
		partly := condition(gatewayv1.RouteConditionPartiallyInvalid, metav1.ConditionTrue, r.invalid...)
		partly.Reason, partly.Message = string(gatewayv1.RouteReasonUnsupportedValue), "Dropped Rule: "+partly.Message // as the specification requires
		conditions = append(conditions, partly)
	}
	return conditions
}

func (r *Route) resolvedRefs(services Services) metav1.Condition {
	var problems []problem
	for _, ref := range r.references {
		why := services.checkBackend(ref.service)
		if ref.unsupported != "" {
			why = problemf(gatewayv1.RouteReasonInvalidKind, "The %s is of a kind that is not supported.", ref.unsupported)
		}
		switch {
		case why == nil:
			continue
		case ref.mirror:
			why.sentence += " Nothing is mirrored to it."
		default:
			why.sentence += " Requests for it get " + r.Kind.failure() + "."
		}
		if !slices.Contains(problems, *why) {
			problems = append(problems, *why)
		}
	}
	if len(problems) > 0 {
		return condition(gatewayv1.RouteConditionResolvedRefs, metav1.ConditionFalse, problems...)
	}
	return condition(gatewayv1.RouteConditionResolvedRefs, metav1.ConditionTrue, problem{reason: gatewayv1.RouteReasonResolvedRefs})
}

// condition has the first of the reasons, and all the sentences that there is room for.
func condition(kind gatewayv1.RouteConditionType, status metav1.ConditionStatus, says ...problem) metav1.Condition {
	sentences := each(says[:min(len(says), maxSentences)], func(p problem) string { return shorten(p.sentence) })
	if more := len(says) - maxSentences; more > 0 {
		sentences = append(sentences, fmt.Sprintf("And %d more.", more))
	}
	return metav1.Condition{Type: string(kind), Status: status, Reason: string(says[0].reason), Message: strings.Join(sentences, " ")}
}

// shorten cuts the middle, where a sentence quotes the user, and so keeps the cause at its end.
func shorten(sentence string) string {
	if len(sentence) <= maxSentenceBytes {
		return sentence
	}
	return strings.ToValidUTF8(sentence[:maxSentenceBytes/2]+"..."+sentence[len(sentence)-maxSentenceBytes/2:], "")
}

func isOwn(entry map[string]any) bool { return entry["controllerName"] == ControllerName }

func (r *Route) hasOwnStatus() bool { return slices.ContainsFunc(r.status, isOwn) }

// entries returns the route's status.parents with the report in it, and whether that is a change.
// Every entry that stays keeps its place, so that controllers do not undo each other's order.
func (r Report) entries() (entries []map[string]any, changed bool, _ error) {
	entries = []map[string]any{} // since the field is required
	placed := make([]bool, len(r.route.parents))
	place := func(i int, entry gatewayv1.RouteParentStatus) error {
		r.record(i, &entry.Conditions)
		object, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&entry)
		entries, placed[i] = append(entries, object), true
		return err
	}
	for _, object := range r.route.status {
		if !isOwn(object) {
			entries = append(entries, object)
			continue
		}
		var entry gatewayv1.RouteParentStatus
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object, &entry); err != nil {
			return nil, false, err
		}
		for i, parent := range r.route.parents {
			if !placed[i] && reflect.DeepEqual(parent, entry.ParentRef) {
				if err := place(i, entry); err != nil {
					return nil, false, err
				}
				break
			}
		}
	}
	for i, parent := range r.route.parents {
		if !placed[i] && len(entries) < maxEntries {
			if err := place(i, gatewayv1.RouteParentStatus{ParentRef: parent, ControllerName: ControllerName}); err != nil {
				return nil, false, err
			}
		}
	}
	return entries, !slices.EqualFunc(entries, r.route.status, func(a, b map[string]any) bool { return reflect.DeepEqual(a, b) }), nil
}

// record leaves alone the conditions of types that are not Weir's.
func (r Report) record(parent int, conditions *[]metav1.Condition) {
	if partly := string(gatewayv1.RouteConditionPartiallyInvalid); meta.FindStatusCondition(r.conditions[parent], partly) == nil {
		meta.RemoveStatusCondition(conditions, partly)
	}
	for _, c := range r.conditions[parent] {
		c.ObservedGeneration = r.route.generation
		meta.SetStatusCondition(conditions, c)
	}
}
