package endpoints

// Workload is what a pod is one of, such as the Deployment "web". It is in the namespace of the pod's
// [Account]. Whoever creates a pod can choose it, so it is for showing, and never grounds for access.
type Workload struct{ Kind, Name string }
