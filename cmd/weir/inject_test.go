package main

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const (
	template   = `{spec: {containers: [{name: app, image: app}], newField: 9007199254740993}}`
	deployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  template: " + template + "\n"
	service    = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
)

func TestInjectReadsFilesAsPeopleSaveThem(t *testing.T) {
	serveObjects(t, installed())
	plain := service + "---\n" + deployment
	want := execute(t, plain, "weir", "inject", "-")
	for _, part := range []string{"kind: Service", "image: proxy.test/weir-proxy", "weir-controller.weir-system.svc:16010", "newField: 9007199254740993"} {
		if !strings.Contains(want.stdout, part) {
			t.Fatalf("want %q in %+v", part, want)
		}
	}
	crlf := strings.ReplaceAll(plain, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	item := func(text string) string { return "- " + strings.ReplaceAll(text, "\n", "\n  ") + "\n" }
	for name, text := range map[string]string{
		"CRLF": crlf, "CR": strings.ReplaceAll(plain, "\n", "\r"), "BOM": "\ufeff---\n" + plain, "UTF-16": utf16,
		"empty documents": "---\n# a comment\n---\n\n---\n" + plain + "---\n",
		"List":            "apiVersion: v1\nkind: List\nitems:\n" + item(service) + item(deployment),
		"its own output":  want.stdout,
		"its own JSON":    "\ufeff" + execute(t, plain, "weir", "inject", "-", "-o", "json").stdout,
	} {
		if got := execute(t, text, "weir", "inject", "-"); got.stdout != want.stdout {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestInjectKnowsEveryEscapeOfJSON(t *testing.T) {
	serveObjects(t, installed())
	got := execute(t, `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "\/\ud83d\ude00"}}`, "weir", "inject", "-")
	if !strings.Contains(got.stdout, `a: "/\U0001F600"`) || !strings.Contains(got.stderr, "no pod in a v1 ConfigMap") {
		t.Errorf("got %+v", got)
	}
}

func TestInjectChangesOnlyWhatTheWebhookSelects(t *testing.T) {
	serveObjects(t, installed())
	labelled := func(value string) string {
		return strings.Replace(deployment, "{spec:", "{metadata: {labels: {weirmesh.io/inject: "+value+"}}, spec:", 1)
	}
	namespace := func(name string) string {
		return "\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: " + name + ", labels: {weirmesh.io/inject: enabled}}}"
	}
	for _, c := range []struct {
		text, flag string
		injected   bool
	}{
		{"apiVersion: batch/v1\nkind: CronJob\nspec: {jobTemplate: {spec: {template: " + template + "}}}", "-nshop", true},
		{strings.Replace(deployment, "apps/v1", "other.test/v1", 1), "-nshop", false},
		{strings.Replace(deployment, "web", "web, namespace: plain", 1), "-nshop", false},
		{deployment, "--context=plain", false},
		{labelled("enabled"), "-nplain", true},
		{labelled("disabled"), "-nshop", false},
		{deployment + namespace("new"), "-nnew", true},
		{deployment + namespace("kube-system"), "-nkube-system", false},
	} {
		if got := execute(t, c.text, "weir", "inject", "-", c.flag); got.exitCode != 0 || strings.Contains(got.stdout, "weir-init") != c.injected {
			t.Errorf("%+v: got %+v", c, got)
		}
	}
}

func TestInjectPrintsNothingOfBadInputAndNamesTheCause(t *testing.T) {
	serveObjects(t, installed())
	for text, want := range map[string]string{
		"":                         "no object",
		service + "---\n\tkind: [": "document 2",
		"words":                    "not a Kubernetes object",
		"metadata: {name: web}":    "apiVersion or kind is missing",

		service + "---\n" + strings.Replace(deployment, "template", "Template", 1): "deployment/web: spec.template is missing",
		strings.Replace(deployment, "web", "web, namespace: absent", 1):            "add it to the input",
		strings.Replace(deployment, "name: app", "name: weir-init", 1):             "would refuse it",
	} {
		if got := execute(t, text, "weir", "inject", "-"); got.exitCode == 0 || got.stdout != "" || !strings.Contains(got.stderr, want) {
			t.Errorf("%q: got %+v, want %q", text, got, want)
		}
	}
}
