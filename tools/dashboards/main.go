// Dashboards writes Weir's Grafana dashboards into a folder, as JSON.
//
//	dashboards FOLDER
package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"
)

var definitions = []definition{overview, perService, routes, pools, callers, encryption, health}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: dashboards FOLDER")
	}
	for _, b := range definitions {
		text, err := render(b)
		if err == nil {
			err = os.WriteFile(filepath.Join(os.Args[1], b.uid+".json"), text, 0o644) //nolint:gosec // a source file, where the caller asked for it
		}
		if err != nil {
			log.Fatal(fmt.Errorf("%s: %w", b.uid, err))
		}
	}
}

func render(b definition) ([]byte, error) {
	built, err := b.build()
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", " ")
	encoder.SetEscapeHTML(false)
	err = encoder.Encode(built)
	return text.Bytes(), err
}
