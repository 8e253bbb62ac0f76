package records

import (
	"testing"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestSliceBecomesARecordThatSurvivesASecondTransform(t *testing.T) {
	var object any = &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-1", ResourceVersion: "7", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		Endpoints:  []discoveryv1.Endpoint{{Addresses: []string{"10.0.0.1"}}},
	}
	for range 2 {
		var err error
		if object, err = (Reducer{}).Transform(object); err != nil {
			t.Fatal(err)
		}
		r, ok := object.(*Slice)
		if !ok || r.Namespace != "shop" || r.Name != "web-1" || r.ResourceVersion != "7" || r.Value.Service.Name != "web" || len(r.Value.Members) != 1 {
			t.Fatalf("got %+v", object)
		}
	}
}
