package cluster

// The resources that hold the settings of network plugins.
var (
	ConfigMaps = Resource{"/api/v1", "configmaps"}
	// Calico keeps its settings in the second group, unless it is set to keep them in the first.
	FelixConfigurations       = Resource{"/apis/projectcalico.org/v3", "felixconfigurations"}
	StoredFelixConfigurations = Resource{"/apis/crd.projectcalico.org/v1", "felixconfigurations"}
)

// The resources of GKE's load balancers.
var (
	Ingresses      = Resource{"/apis/networking.k8s.io/v1", "ingresses"}
	BackendConfigs = Resource{"/apis/cloud.google.com/v1", "backendconfigs"}
)
