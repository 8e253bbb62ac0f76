package v1alpha1

// AllowRule lets some callers make some requests. It lies within Allow so that a
// controller which does not know the field admits fewer callers, and never more.
//
// +kubebuilder:validation:XValidation:rule="has(self.serviceAccounts) && size(self.serviceAccounts) > 0 || has(self.namespaces) && size(self.namespaces) > 0 || has(self.cidrs) && size(self.cidrs) > 0",message="name the callers in serviceAccounts, namespaces or cidrs; for anybody, write cidrs: [0.0.0.0/0, '::/0']"
// +kubebuilder:validation:XValidation:rule="has(self.http) || has(self.grpc)",message="name the requests in http or grpc; list callers that may do anything directly under allow"
type AllowRule struct {
	Callers `json:",inline"`

	// The HTTP requests that they may make.
	//
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	HTTP []HTTPRequests `json:"http,omitempty"`

	// The gRPC calls that they may make.
	//
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	GRPC []GRPCCalls `json:"grpc,omitempty"`
}

// HTTPRequests are those with one of the methods and the path.
//
// +kubebuilder:validation:XValidation:rule="has(self.path) != has(self.pathPrefix)",message="want either path or pathPrefix; for every path, write pathPrefix: /"
type HTTPRequests struct {
	// GET does not imply HEAD. By default, all but CONNECT.
	//
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=16
	// +kubebuilder:validation:items:MaxLength=32
	// +kubebuilder:validation:items:XValidation:rule="self.matches('^[A-Z][-_A-Z]*$')",message="want a method in capitals, such as GET; for every method, leave the list out"
	// +kubebuilder:validation:items:XValidation:rule="self != 'CONNECT'",message="CONNECT cannot be allowed, since no rule could judge what its tunnel carries; for a WebSocket, allow GET"
	Methods []string `json:"methods,omitempty"`

	// An exact path, percent-encoded, of up to 256 bytes.
	Path RulePath `json:"path,omitempty"`

	// `/api` matches `/api` and `/api/items`, but not `/apis`.
	PathPrefix RulePath `json:"pathPrefix,omitempty"`
}

// RulePath is a path as callers send it, and one that all servers read alike.
//
// +kubebuilder:validation:MaxLength=256
// +kubebuilder:validation:XValidation:rule="self.matches('^/([-A-Za-z0-9._~!$&\\\\x27()+,=:@/]|%[0-9A-Fa-f]{2})*$')",message="want a percent-encoded path that begins with /, with no query, semicolon or wildcard; pathPrefix takes all that is below a path"
// +kubebuilder:validation:XValidation:rule="!self.matches('(?i)//|/([.]|%2e){1,2}(/|$)|%([01].|2[35f]|3[bf]|5c|7f)|/%20|%20(/|$)')",message="servers differ on how to read a doubled slash, a dot segment, a space at either end of a segment, or an encoded control character or delimiter"
type RulePath string

// GRPCCalls are calls to one service.
type GRPCCalls struct {
	// The full name, such as `shop.v1.Orders`.
	//
	// +required
	// +kubebuilder:validation:MaxLength=256
	// +kubebuilder:validation:XValidation:rule="self.matches('^[-_A-Za-z0-9]+([.][-_A-Za-z0-9]+)*$')",message="want a service with its package and no slash, such as shop.v1.Orders"
	Service string `json:"service"`

	// Such as `GetOrder`. By default, all.
	//
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=64
	// +kubebuilder:validation:items:MaxLength=256
	// +kubebuilder:validation:items:Pattern=`^[-_A-Za-z0-9]+$`
	Methods []string `json:"methods,omitempty"`
}

// RateLimit bounds how fast each pod takes requests, over all the ports that take
// a limit from this policy. Its two fields combine with other policies' one by one.
//
// +kubebuilder:validation:XValidation:rule="has(self.total) || has(self.perCaller)",message="want total, perCaller or both"
type RateLimit struct {
	// For all callers together.
	Total *Rate `json:"total,omitempty"`

	// For each service account, or unmeshed address.
	PerCaller *Rate `json:"perCaller,omitempty"`
}

// Rate is a token bucket.
type Rate struct {
	// Requests admitted in each period.
	//
	// +required
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Requests int32 `json:"requests"`

	// The period, by default 1s.
	//
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('1s') && duration(self) <= duration('24h')",message="want a duration with a unit, such as 1s, 1m or 1h, from 1s to 24h"
	Per string `json:"per,omitempty"`

	// The most at once, by default `requests`.
	//
	// +kubebuilder:validation:Minimum=1
	// +kubebuilder:validation:Maximum=1000000
	Burst int32 `json:"burst,omitempty"`
}
