package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/weirmesh/weir/endpoints/file"
)

// The standalone file has no schema but its parser, which says what it wants
// wherever it is given something else. So this asks it, key by key.

const smallestFile = "services: [{name: a, listen: localhost:1, endpoints: [localhost:2]}]"

var (
	wantsKeys    = regexp.MustCompile(`^unknown key "\?": want one of (.*)`)
	missesKey    = regexp.MustCompile(`^the key "(\w+)" is missing`)
	wantsChoices = regexp.MustCompile(`want one of (.*)`)
	// wantsTerms picks the rules out of a message, so that its wording may change.
	wantsTerms = regexp.MustCompile(`whole number|duration|\d\w* to \d\w*|or 0\b`)
)

func standaloneFacts() (facts, error) {
	dir, err := os.MkdirTemp("", "contract")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	p := prober{path: filepath.Join(dir, "weir.yaml")}
	smallest, err := p.load(smallestFile)
	if err != nil {
		return nil, err
	}
	var inForce yaml.Node
	if err := yaml.Unmarshal([]byte(smallest.String()), &inForce); err != nil {
		return nil, err
	}
	p.explore("file", "%s")
	p.defaults("file", inForce.Content[0])
	return p.facts, nil
}

type prober struct {
	path  string
	facts facts
}

func (p *prober) load(text string) (*file.Config, error) {
	if err := os.WriteFile(p.path, []byte(text), 0o600); err != nil {
		return nil, err
	}
	return file.Load(p.path)
}

// faults returns the parser's complaints about one field of a file.
func (p *prober) faults(field, text string) (faults []string) {
	if _, err := p.load(text); err != nil {
		place := strings.ReplaceAll(strings.TrimPrefix(field+": ", "file."), "[]", "[0]")
		for line := range strings.SplitSeq(err.Error(), "\n") {
			if fault, ok := strings.CutPrefix(line, p.path+":1: "+strings.TrimPrefix(place, "file: ")); ok {
				faults = append(faults, fault)
			}
		}
	}
	return faults
}

// explore records a field and all below it. The frame is a file with %s for its value.
func (p *prober) explore(field, frame string) {
	for _, fault := range p.faults(field, fmt.Sprintf(frame, `{"?": 0}`)) {
		keys, missing, choices := wantsKeys.FindStringSubmatch(fault), missesKey.FindStringSubmatch(fault), wantsChoices.FindStringSubmatch(fault)
		switch {
		case keys != nil:
			p.facts.promise(field, "type mapping")
			for key := range strings.SplitSeq(keys[1], ", ") {
				p.explore(field+"."+key, fmt.Sprintf(frame, "{"+key+": %s}"))
			}
		case missing != nil:
			p.facts.restrict(field, "requires %s", missing[1])
		case choices != nil:
			p.facts.choices(field, strings.Split(choices[1], ", "))
		case strings.Contains(fault, "want a list") && !strings.HasSuffix(field, "[]"):
			p.facts.promise(field, "type list")
			p.explore(field+"[]", fmt.Sprintf(frame, "[%s]"))
		default:
			p.facts.promise(field, "type scalar")
			if terms := wantsTerms.FindAllString(fault, -1); terms != nil {
				p.facts.restrict(field, "takes %s", strings.Join(terms, ", "))
			}
		}
	}
}

// defaults records what the smallest file means by the keys that it leaves out.
func (p *prober) defaults(field string, n *yaml.Node) {
	if n.Kind != yaml.MappingNode {
		p.facts.restrict(field, "default %s", flow(n))
		return
	}
	for pair := range slices.Chunk(n.Content, 2) {
		if key := pair[0].Value; key == "services" {
			p.defaults(field+".services[]", pair[1].Content[0])
		} else if !strings.Contains(smallestFile, key+":") {
			p.defaults(field+"."+key, pair[1])
		}
	}
}
