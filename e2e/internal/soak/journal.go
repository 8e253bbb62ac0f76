// Package soak is the workload of the soak test: a server that echoes, callers
// that check each echo, and the journals in which both note what they saw.
//
// Journals are files in a folder of the node's, so they outlive a pod that is
// killed and need no API server.
package soak

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"
)

// Event is what an entry tells of.
type Event string

// The events. The first three are callers', and the others servers'.
const (
	Echoed        Event = "echoed"
	Failed        Event = "failed"
	WrongReply    Event = "wrong reply"
	PostRun       Event = "POST run"
	AtPodBound    Event = "at the pod's bound"
	AtCallerBound Event = "at the caller's bound"
	Breach        Event = "breach"
)

// Entry is a line of a journal.
type Entry struct {
	Time     time.Time `json:"time"` // when the request began
	Event    Event     `json:"event"`
	Protocol Protocol  `json:"protocol,omitempty"`
	ID       string    `json:"id"`
	Detail   string    `json:"detail,omitempty"`
}

type journal struct{ file *os.File }

func openJournal(folder, pod string) (journal, error) {
	file, err := os.OpenFile(filepath.Join(folder, pod+".journal"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	return journal{file}, err
}

// note writes at once, since the process may be killed next. An entry that is
// lost could hide a fault, so an error ends the process.
func (j journal) note(e Entry) {
	if err := json.NewEncoder(j.file).Encode(e); err != nil {
		panic(err)
	}
}

// Tally is the sum of a folder's journals.
type Tally struct {
	Calls        map[Protocol]int
	Failures     []Entry // of every protocol but Overload, whose calls are meant to fail
	WrongReplies []Entry
	Posts        int
	RunTwice     []Entry
	AtBound      map[Event]int
	Breaches     []Entry
}

// Read sums the journals of a folder.
func Read(folder string) (*Tally, error) {
	names, err := filepath.Glob(filepath.Join(folder, "*.journal"))
	tally, run := &Tally{Calls: map[Protocol]int{}, AtBound: map[Event]int{}}, map[string]bool{}
	for _, name := range names {
		err = errors.Join(err, readJournal(name, func(e Entry) { tally.add(e, run) }))
	}
	return tally, err
}

func readJournal(name string, each func(Entry)) error {
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	for entries := json.NewDecoder(bufio.NewReader(file)); ; {
		var e Entry
		if err := entries.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		each(e)
	}
}

func (t *Tally) add(e Entry, run map[string]bool) {
	switch e.Event {
	case Echoed:
		t.Calls[e.Protocol]++
	case Failed:
		t.Calls[e.Protocol]++
		if e.Protocol != Overload {
			t.Failures = append(t.Failures, e)
		}
	case WrongReply:
		t.Calls[e.Protocol]++
		t.WrongReplies = append(t.WrongReplies, e)
	case PostRun:
		t.Posts++
		if run[e.ID] {
			t.RunTwice = append(t.RunTwice, e)
		}
		run[e.ID] = true
	case AtPodBound, AtCallerBound:
		t.AtBound[e.Event]++
	case Breach:
		t.Breaches = append(t.Breaches, e)
	}
}
