// Package workload says what a pod is one of, from the pod's own metadata alone. The controller
// and the CLI both use it, so they name a pod alike, and neither needs to read the pod's owners.
//
// Whoever may create a pod can choose that metadata, so no policy goes by the workload.
package workload

import (
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/weirmesh/weir/endpoints"
)

// Of is the pod's controller, or the Deployment or CronJob behind that. A pod that has none
// is a workload of the kind Pod, which it shares with those of the same generateName.
func Of(pod metav1.Object) endpoints.Workload {
	// The API server checks only that an owner's kind and name are not empty.
	if w := controllerOf(pod); w.Valid() {
		return w
	}
	if w := (endpoints.Workload{Kind: "Pod", Name: strings.TrimRight(pod.GetGenerateName(), "-.")}); w.Valid() {
		return w
	}
	return endpoints.Workload{Kind: "Pod", Name: pod.GetName()}
}

func controllerOf(pod metav1.Object) endpoints.Workload {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return endpoints.Workload{}
	}
	switch group, _, _ := strings.Cut(owner.APIVersion, "/"); group + "/" + owner.Kind {
	case "apps/ReplicaSet":
		if name, found := strings.CutSuffix(owner.Name, "-"+pod.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey]); found {
			return endpoints.Workload{Kind: "Deployment", Name: name}
		}
	case "batch/Job":
		if name, found := cutSchedule(owner.Name, pod.GetCreationTimestamp().Time); found {
			return endpoints.Workload{Kind: "CronJob", Name: name}
		}
	case "v1/Node": // of a static pod
		return endpoints.Workload{}
	}
	return endpoints.Workload{Kind: owner.Kind, Name: owner.Name}
}

// A CronJob that was suspended starts the last run that it missed, which for a yearly one is long
// ago. And the clocks of the API server and the controller manager may differ.
const (
	maxLateness = 366 * 24 * time.Hour
	maxSkew     = time.Hour
)

// cutSchedule undoes the naming of a CronJob's Job, which ends in its scheduled time in minutes
// since 1970. Nothing else on a pod shows the CronJob. A date such as 20270102 would be in 2008, and so is not taken for one.
func cutSchedule(job string, created time.Time) (cronJob string, found bool) {
	dash := strings.LastIndexByte(job, '-')
	minutes, err := strconv.ParseInt(job[dash+1:], 10, 32)
	if dash < 0 || err != nil {
		return "", false
	}
	late := created.Sub(time.Unix(minutes*60, 0))
	return job[:dash], late >= -maxSkew && late <= maxLateness
}
