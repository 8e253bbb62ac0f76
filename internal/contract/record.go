package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

// fact is a line of a record: a subject with no space in it, and a statement.
type fact struct {
	subject, statement string
	// restricts marks a fact that refuses some use of its subject, or changes the
	// meaning of one. It can come only with a new subject.
	restricts bool
}

type facts []fact

func (f *facts) promise(subject, format string, args ...any) {
	*f = append(*f, fact{subject, fmt.Sprintf(format, args...), false})
}

func (f *facts) restrict(subject, format string, args ...any) {
	*f = append(*f, fact{subject, fmt.Sprintf(format, args...), true})
}

// choices lets a choice be added, and none be taken away.
func (f *facts) choices(subject string, choices []string) {
	f.restrict(subject, "enum")
	for _, choice := range choices {
		f.promise(subject, "enum %q", choice)
	}
}

func recordPath(name string) string { return "record/" + name + ".txt" }

func updatedRecord(name string) (string, error) {
	recorded, err := os.ReadFile(recordPath(name))
	if err != nil {
		return "", err
	}
	current, err := interfaces[name]()
	if err != nil {
		return "", err
	}
	return current.extend(string(recorded))
}

// extend returns the record with the new facts in it, unless they break it.
func (f facts) extend(record string) (string, error) {
	recorded := strings.FieldsFunc(record, func(r rune) bool { return r == '\n' })
	subjects := map[string]bool{}
	for _, line := range recorded {
		subject, _, _ := strings.Cut(line, " ")
		subjects[subject] = true
	}
	var lines, breaks []string
	for _, fact := range f {
		line := fact.subject + " " + fact.statement
		lines = append(lines, line)
		if fact.restricts && subjects[fact.subject] && !slices.Contains(recorded, line) {
			breaks = append(breaks, "+ "+line)
		}
	}
	for _, line := range recorded {
		if !slices.Contains(lines, line) {
			breaks = append(breaks, "- "+line)
		}
	}
	if len(breaks) > 0 {
		slices.Sort(breaks)
		return "", fmt.Errorf("this change can break users:\n\t%s\nIf it is meant, edit the record so by hand: see docs/compatibility.md",
			strings.Join(breaks, "\n\t"))
	}
	slices.Sort(lines)
	return strings.Join(slices.Compact(lines), "\n") + "\n", nil
}
