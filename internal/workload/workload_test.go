package workload

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPodIsNamedForWhatMadeIt(t *testing.T) {
	created := time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC)
	run := func(before time.Duration) string { return fmt.Sprint("back-up-", created.Add(-before).Unix()/60) }
	for _, c := range []struct{ version, kind, owner, hash, generateName, want string }{
		{"apps/v1", "ReplicaSet", "web-v2-5d8f7c9b6", "5d8f7c9b6", "web-v2-5d8f7c9b6-", "Deployment web-v2"},
		{"apps/v1", "ReplicaSet", "web-v2", "", "web-v2-", "ReplicaSet web-v2"},
		{"apps/v1", "ReplicaSet", "web-v2", "5d8f7c9b6", "web-v2-", "ReplicaSet web-v2"},
		{"apps/v1", "StatefulSet", "db", "", "db-", "StatefulSet db"},
		{"apps/v1", "DaemonSet", "logs", "", "logs-", "DaemonSet logs"},
		{"batch/v1", "Job", run(0), "", "", "CronJob back-up"},
		{"batch/v1", "Job", run(300 * 24 * time.Hour), "", "", "CronJob back-up"},
		{"batch/v1", "Job", run(-48 * time.Hour), "", "", "Job " + run(-48*time.Hour)},
		{"batch/v1", "Job", "migrate-20270102", "", "", "Job migrate-20270102"},
		{"batch/v1", "Job", "migrate-1798859045", "", "", "Job migrate-1798859045"},
		{"batch/v1", "Job", "migrate", "", "", "Job migrate"},
		{"batch.example.test/v1", "Job", run(0), "", "", "Job " + run(0)},
		{"example.test/v1", "Database", "orders.eu", "", "", "Database orders.eu"},
		{"v1", "Node", "node-1", "", "", "Pod the-pod"},
		{"", "", "", "", "", "Pod the-pod"},
		{"", "", "", "", "runner-", "Pod runner"},
		{"example.test/v1", "Database", "two\nlines", "", "", "Pod the-pod"},
		{"example.test/v1", "Database", "(other)", "", "", "Pod the-pod"},
		{"example.test/v1", "Data\x1b[2Jbase", "orders", "", "", "Pod the-pod"},
		{"example.test/v1", "Database", strings.Repeat("a", 254), "", "runner-", "Pod runner"},
	} {
		pod := &metav1.ObjectMeta{
			Name: "the-pod", GenerateName: c.generateName, CreationTimestamp: metav1.NewTime(created), Labels: map[string]string{"pod-template-hash": c.hash},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "ConfigMap", Name: "no-controller"},
				{APIVersion: c.version, Kind: c.kind, Name: c.owner, Controller: new(c.kind != "")},
			},
		}
		if got := Of(pod); got.Kind+" "+got.Name != c.want {
			t.Errorf("%+v gives %+v", c, got)
		}
	}
}
