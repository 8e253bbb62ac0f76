package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// ServicePolicy says how meshed callers bound, balance and retry their traffic
// to Services in its namespace. Each caller's sidecar enforces it by itself.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:shortName=svcpol,categories=weir
// +kubebuilder:metadata:annotations="helm.sh/resource-policy=keep"
// +kubebuilder:metadata:annotations="argocd.argoproj.io/sync-options=Prune=false,Delete=false"
// +kubebuilder:metadata:annotations="kustomize.toolkit.fluxcd.io/prune=disabled"
// +kubebuilder:printcolumn:name=Targets,type=string,JSONPath=`.status.targets`
// +kubebuilder:printcolumn:name=Accepted,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Accepted")].reason`
// +kubebuilder:printcolumn:name=Message,type=string,priority=1,JSONPath=`.status.conditions[?(@.type=="Accepted")].message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type ServicePolicy struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// +required
	Spec   ServicePolicySpec   `json:"spec"`
	Status ServicePolicyStatus `json:"status,omitzero"`
}

// ServicePolicyList is a list of ServicePolicies.
//
// +kubebuilder:object:root=true
type ServicePolicyList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []ServicePolicy `json:"items"`
}

// ServicePolicySpec is a policy and its targets. A field that is left out takes
// its value from the policy of the whole Service, then from the chart's
// mesh-wide values, then from Weir's defaults.
type ServicePolicySpec struct {
	// Services in the policy's namespace.
	//
	// +required
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	TargetRefs []TargetRef `json:"targetRefs"`

	Policy `json:",inline"`
}

// TargetRef names a Service in the policy's namespace, or one port of it.
type TargetRef struct {
	// The target's API group.
	//
	// +kubebuilder:validation:Enum=""
	Group string `json:"group,omitempty"`

	// The target's kind.
	//
	// +kubebuilder:validation:Enum=Service
	Kind string `json:"kind,omitempty"`

	// The Service's name.
	//
	// +required
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:Pattern=`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`
	Name string `json:"name"`

	// A port of the Service, not its targetPort. Without it, all ports.
	//
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:MaxLength=63
	// +kubebuilder:validation:XValidation:rule="type(self) == int ? self >= 1 && self <= 65535 : self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?$')",message="want a port's number, from 1 to 65535, or its name"
	Port *intstr.IntOrString `json:"port,omitempty"`
}

// ServicePolicyStatus says where the policy is in force.
type ServicePolicyStatus struct {
	// The targets that the policy holds, such as "web,api:8080".
	Targets string `json:"targets,omitempty"`

	// Accepted, Conflicted and TargetNotFound.
	//
	// +listType=map
	// +listMapKey=type
	// +kubebuilder:validation:MaxItems=8
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// The types of a policy's conditions. One that is true has its own type
// as its reason, and the last two are also reasons of Accepted.
const (
	// ConditionAccepted is true while the policy holds at least one target.
	ConditionAccepted = "Accepted"
	// ConditionConflicted is true while another policy holds one of the targets.
	ConditionConflicted = "Conflicted"
	// ConditionTargetNotFound is true while one of the targets does not exist.
	ConditionTargetNotFound = "TargetNotFound"
)

// The other reasons of conditions.
const (
	// ReasonPartlyAccepted is for an accepted policy with a target that it does
	// not hold, or a value that this release does not know.
	ReasonPartlyAccepted = "PartlyAccepted"
	// ReasonInvalid is for a policy that cannot be read, and so holds nothing.
	ReasonInvalid = "Invalid"
	// ReasonNoConflict is for a false Conflicted.
	ReasonNoConflict = "NoConflict"
	// ReasonTargetsFound is for a false TargetNotFound.
	ReasonTargetsFound = "TargetsFound"
)
