// Grafana stands in for Grafana, which the test cluster cannot pull. It draws nothing. It finds its
// dashboards and its data source where Grafana's image would, and so shows that a pod has them in place.
//
//	/d/UID      the dashboard's JSON
//	/api/v1/    the data source's API
//	/api/health
package main

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"

	"sigs.k8s.io/yaml"
)

func main() { log.Fatal(run()) }

func run() error {
	var provisioned struct {
		Datasources []struct{ Type, URL string }
		Providers   []struct{ Options struct{ Path string } }
	}
	for _, kind := range []string{"datasources", "dashboards"} {
		files, _ := filepath.Glob("/etc/grafana/provisioning/" + kind + "/*.yaml")
		for _, file := range files {
			if err := read(file, &provisioned); err != nil {
				return err
			}
		}
	}
	if len(provisioned.Datasources) != 1 || provisioned.Datasources[0].Type != "prometheus" || len(provisioned.Providers) != 1 {
		return fmt.Errorf("want one Prometheus and one folder of dashboards, got %+v", provisioned)
	}
	prometheus, err := url.Parse(provisioned.Datasources[0].URL)
	if err != nil {
		return err
	}
	http.Handle("/api/v1/", httputil.NewSingleHostReverseProxy(prometheus))
	http.HandleFunc("/api/health", func(http.ResponseWriter, *http.Request) {})

	files, _ := filepath.Glob(provisioned.Providers[0].Options.Path + "/*.json")
	for _, file := range files {
		var dashboard struct{ UID string }
		if err := read(file, &dashboard); err != nil {
			return err
		}
		http.HandleFunc("/d/"+dashboard.UID, func(w http.ResponseWriter, r *http.Request) { http.ServeFile(w, r, file) })
	}
	return http.ListenAndServe(":3000", nil)
}

func read(file string, into any) error {
	text, err := os.ReadFile(file)
	if err := errors.Join(err, yaml.Unmarshal(text, into)); err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	return nil
}
