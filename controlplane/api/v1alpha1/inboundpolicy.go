package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// InboundPolicy says who may call meshed pods in its namespace, and how much
// work they take on. Each pod's own sidecar enforces it.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=inpol,categories=weir
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:printcolumn:name=mTLS,type=string,JSONPath=`.spec.mtls`
// +kubebuilder:printcolumn:name=Max-Requests,type=integer,JSONPath=`.spec.maxRequests`
// +kubebuilder:printcolumn:name=Pods,type=integer,JSONPath=`.status.pods`
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Accepted")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type InboundPolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   InboundPolicySpec   `json:"spec"`
	Status InboundPolicyStatus `json:"status,omitzero"`
}

// InboundPolicyList is a list of InboundPolicies.
//
// +kubebuilder:object:root=true
type InboundPolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []InboundPolicy `json:"items"`
}

// InboundPolicySpec is a rule and the ports that it is for. The policies that
// select a port combine. Each field comes from the highest rank that sets it:
// those that name the port, those with a selector, those for the whole
// namespace, and the chart. Within a rank, allow lists add up, Strict beats
// Permissive, Header beats None and the lowest bound or rate wins. A field's
// default holds only where no policy sets it.
type InboundPolicySpec struct {
	// The pods that the policy is for. `{}` selects the whole namespace.
	//
	// +required
	PodSelector PodSelector `json:"podSelector"`

	// Numbers or names of the pods' TCP ports, not of a Service's. By default, all.
	//
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:XIntOrString
	// +kubebuilder:validation:items:MaxLength=15
	// +kubebuilder:validation:items:XValidation:rule="type(self) == int ? self >= 1 && self <= 65535 : self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$') && self.matches('[a-z]')",message="want a port's number, from 1 to 65535 and not in quotes, or its name"
	Ports []intstr.IntOrString `json:"ports,omitempty"`

	// Strict refuses unmeshed callers. By default, the chart decides.
	MTLS MTLSMode `json:"mtls,omitempty"`

	// Who may call. `{}` admits nobody. By default, anybody may.
	Allow *Allow `json:"allow,omitempty"`

	// The most HTTP requests at work in each pod at once, over all this policy's
	// ports. By default, there is no bound.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	MaxRequests int32 `json:"maxRequests,omitempty"`

	// How fast each pod takes requests, over all this policy's ports.
	RateLimit *RateLimit `json:"rateLimit,omitempty"`

	// Header names each request's caller in `Weir-Caller`, and the ports then take
	// only HTTP. The default is None.
	CallerIdentity CallerIdentityMode `json:"callerIdentity,omitempty"`
}

// PodSelector is a Kubernetes label selector, with a schema that refuses one
// that could not be read and so would protect nothing.
//
// +structType=atomic
type PodSelector struct {
	// Labels that a pod must have.
	//
	// +kubebuilder:validation:MaxProperties=32
	MatchLabels map[string]LabelValue `json:"matchLabels,omitempty"`

	// Requirements that a pod must meet.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	MatchExpressions []LabelRequirement `json:"matchExpressions,omitempty"`
}

// LabelRequirement is a condition on one label.
//
// +kubebuilder:validation:XValidation:rule="(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",message="In and NotIn need values, and Exists and DoesNotExist take none"
type LabelRequirement struct {
	// The label's key.
	//
	// +required
	// +kubebuilder:validation:MaxLength=317
	// +kubebuilder:validation:Pattern=`^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$`
	Key string `json:"key"`

	// The test to apply.
	//
	// +required
	// +kubebuilder:validation:Enum=In;NotIn;Exists;DoesNotExist
	Operator string `json:"operator"`

	// The values for In and NotIn.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Values []LabelValue `json:"values,omitempty"`
}

// LabelValue is the value of a label.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$`
type LabelValue string

// MTLSMode says whether callers must use the mesh's mutual TLS.
//
// +kubebuilder:validation:Enum=Permissive;Strict
type MTLSMode string

// The modes of mutual TLS.
const (
	MTLSPermissive MTLSMode = "Permissive"
	MTLSStrict     MTLSMode = "Strict"
)

// CallerIdentityMode says how the application is told who has called it.
//
// +kubebuilder:validation:Enum=None;Header
type CallerIdentityMode string

// The ways to tell it.
const (
	CallerIdentityNone   CallerIdentityMode = "None"
	CallerIdentityHeader CallerIdentityMode = "Header"
)

// Allow admits a caller that matches any one of its entries. Those that it names
// outside its rules may send anything.
type Allow struct {
	// Enforce, the default, refuses other callers. Audit only logs and counts them.
	Mode AllowMode `json:"mode,omitempty"`

	Callers `json:",inline"`

	// Callers that may make only some requests.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=32
	Rules []AllowRule `json:"rules,omitempty"`
}

// Callers are those that match any one entry.
type Callers struct {
	// Meshed callers, by service account.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	ServiceAccounts []ServiceAccountRef `json:"serviceAccounts,omitempty"`

	// Meshed callers, by namespace.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	Namespaces []NamespaceName `json:"namespaces,omitempty"`

	// Callers by address, such as `10.0.0.0/8`.
	//
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=256
	// +kubebuilder:validation:items:MaxLength=49
	// +kubebuilder:validation:items:XValidation:rule="isCIDR(self)",message="want a network such as 10.0.0.0/8, 10.1.2.3/32 or fd00::/8"
	CIDRs []string `json:"cidrs,omitempty"`
}

// AllowMode says what becomes of a caller that is not allowed.
//
// +kubebuilder:validation:Enum=Enforce;Audit
type AllowMode string

// The modes of an allow list.
const (
	AllowEnforce AllowMode = "Enforce"
	AllowAudit   AllowMode = "Audit"
)

// ServiceAccountRef names a service account.
type ServiceAccountRef struct {
	// By default, the policy's namespace.
	Namespace NamespaceName `json:"namespace,omitempty"`

	// The account's name.
	//
	// +required
	// +kubebuilder:validation:MaxLength=253
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$`
	Name string `json:"name"`
}

// NamespaceName is the name of a namespace.
//
// +kubebuilder:validation:MaxLength=63
// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
type NamespaceName string

// InboundRank says how narrowly a policy selects, and so which others it overrides.
// A controller that does not combine policies leaves it out of the status.
type InboundRank string

// The ranks, from the highest to the lowest.
const (
	RankPort      InboundRank = "Port"
	RankSelector  InboundRank = "Selector"
	RankNamespace InboundRank = "Namespace"
)

// InboundPolicyStatus says where the policy is in force.
type InboundPolicyStatus struct {
	// How many pods the policy covers.
	Pods int32 `json:"pods"`

	// Port, Selector or Namespace.
	Rank InboundRank `json:"rank,omitempty"`

	// Accepted, Conflicted and TargetNotFound.
	//
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=8
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}
