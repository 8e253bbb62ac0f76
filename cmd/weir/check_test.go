package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// injectedSpec is that of a pod which the installed settings have just been applied to.
func injectedSpec(t *testing.T) string {
	serveObjects(t, installed())
	var printed corev1.PodList
	out := execute(t, "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: app}]}}", "weir", "inject", "-o", "json", "-")
	if err := json.Unmarshal([]byte(out.stdout), &printed); err != nil {
		t.Fatalf("%v in %+v", err, out)
	}
	spec, _ := json.Marshal(printed.Items[0].Spec)
	return string(spec)
}

func TestCheckNamesEachWorkloadWithOldSettingsOnce(t *testing.T) {
	spec := injectedSpec(t)
	pod := func(name, annotations, spec string) string {
		return fmt.Sprintf(`{"metadata": {"namespace": "shop", "name": "%s-5f-%s", "labels": {"pod-template-hash": "5f"}, "annotations": {%s},
			"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "%[1]s-5f", "controller": true}]}, "spec": %[4]s}`, name[:len(name)-1], name[len(name)-1:], annotations, spec)
	}
	quiet := strings.Replace(spec, `"info"`, `"error"`, 1)
	objects := installedIn("")
	objects["/api/v1/namespaces/shop/pods"] = list(
		pod("web1", "", quiet), pod("web2", "", quiet), pod("fresh1", "", spec),
		pod("limited1", "", strings.ReplaceAll(spec, `"limits":{`, `"limits":{"cpu":"1",`)),
		pod("cart1", `"weirmesh.io/proxy-access-log": "true"`, spec), pod("typo1", `"weirmesh.io/proxy-workers": "many"`, spec),
	)
	expectCheck(t, objects, "weir check -n shop", []string{`warning  Sidecars have the present settings
         - deployment/web in shop: --log-level is error and would be info
         - deployment/cart in shop: --access-log is unset and would be true
         - deployment/typo in shop: a pod like typo-5f-1 would now be refused: annotation weirmesh.io/proxy-workers`, "rollout restart",
	}, "deployment/fresh", "deployment/limited")
}
