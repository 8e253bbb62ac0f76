package endpoints

// Workload is what a pod is one of, such as the Deployment "web". It is in the namespace of the pod's
// [Account]. Whoever creates a pod can choose it, so it is for showing, and never grounds for access.
type Workload struct{ Kind, Name string }

// maxWorkloadText is the longest name of a Kubernetes object.
const maxWorkloadText = 253

// Valid reports that it has a kind and a name, and that both are safe to show anywhere.
func (w Workload) Valid() bool { return isWorkloadText(w.Kind) && isWorkloadText(w.Name) }

func isWorkloadText(text string) bool {
	return text != "" && len(text) <= maxWorkloadText && consistsOf(text, "-._")
}
