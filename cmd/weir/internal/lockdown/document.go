package lockdown

import (
	"crypto/sha256"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/weirmesh/weir/cmd/weir/internal/edges"
	"github.com/weirmesh/weir/controlplane/api/v1alpha1"
	"github.com/weirmesh/weir/internal/inboundpolicy"
)

// writtenByLabel marks the policies that a later run may replace.
const writtenByLabel, writtenBy = "weirmesh.io/written-by", "weir-edges"

// closesLabel marks those that must be deleted first. kubectl deletes a file's policies in the order that it applies them, and no order suits both.
const closesLabel = "weirmesh.io/closes-ports"

// document is one policy with its comments.
type document struct {
	v1alpha1.InboundPolicy
	comments
	workload edges.Party
	port     uint16
}

type comment struct {
	text string
	// warning says that the policy will not allow exactly what was seen, or not for long.
	warning bool
}

// comments are in the order in which they were first made.
type comments []comment

func (c *comments) note(format string, args ...any) {
	c.add(comment{fmt.Sprintf(format, args...), false})
}
func (c *comments) warn(format string, args ...any) {
	c.add(comment{fmt.Sprintf(format, args...), true})
}

func (c *comments) add(next comment) {
	if !slices.Contains(*c, next) {
		*c = append(*c, next)
	}
}

func (p *planner) newDocument(workload edges.Party, selector v1alpha1.PodSelector, port uint16, allow v1alpha1.Allow) *document {
	if p.Audit {
		allow.Mode = v1alpha1.AllowAudit
	}
	d := &document{workload: workload, port: port}
	d.TypeMeta = metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "InboundPolicy"}
	d.Spec = v1alpha1.InboundPolicySpec{PodSelector: selector, Allow: &allow}
	d.Namespace, d.Labels = workload.Namespace, map[string]string{writtenByLabel: writtenBy}
	suffix := "closed"
	if port == inboundpolicy.OtherPorts {
		d.Labels[closesLabel] = "true"
	} else {
		d.Spec.Ports, suffix = []intstr.IntOrString{intstr.FromInt32(int32(port))}, strconv.Itoa(int(port))
	}
	d.Name = p.freeName(d, suffix)
	return d
}

// freeName is such as "web-deploy-8080". No kind has a dash, so two workloads never get the same.
func (p *planner) freeName(d *document, suffix string) string {
	const room = "-closed.v99"
	workload := d.workload
	stem := workload.Name + "-" + workload.ShortKind()
	if strings.Contains(workload.Kind, "-") || len(validation.IsDNS1123Subdomain(stem+room)) > 0 {
		stem = fmt.Sprintf("workload-%.8x", sha256.Sum256([]byte(workload.Kind+"/"+workload.Name)))
	}
	name := stem + "-" + suffix
	for n := 2; p.isTaken(d, name); n++ {
		name = fmt.Sprintf("%s-%s.v%d", stem, suffix, n)
	}
	return name
}

// isTaken reports whether applying a policy of that name would undo something: a person's
// policy, a field or a port that a person has added, or a list that is enforced where the new one is not.
func (p *planner) isTaken(d *document, name string) bool {
	old := p.existing(d.Namespace, name)
	if old == nil {
		return false
	}
	written := v1alpha1.InboundPolicySpec{PodSelector: old.Spec.PodSelector, Ports: d.Spec.Ports, Allow: old.Spec.Allow}
	if d.port != inboundpolicy.OtherPorts {
		written.MTLS = old.Spec.MTLS
	}
	return !isOurs(old) || !reflect.DeepEqual(written, old.Spec) || p.Audit && inboundpolicy.New(old).Restricts()
}
