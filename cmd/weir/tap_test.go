package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/weirmesh/weir/internal/debugapi"
)

func TestTextFromTrafficStaysText(t *testing.T) {
	const path = "/é\x1b[2J\r\n\u009b\x7f\u202e\U000e0041"
	event, _ := json.Marshal(debugapi.Event{Method: "GET", Path: path, Dropped: 7})
	for asJSON, want := range map[jsonFlag]string{
		false: `GET /é\x1b[2J\r\n\u009b\x7f\u202e\U000e0041` + "\n",
		true:  `"/é\u001b[2J\r\n\u009b\u007f\u202e\udb40\udc41"`,
	} {
		var out strings.Builder
		cmd := new(cobra.Command)
		cmd.SetOut(&out)
		err := printEvents(&options{json: asJSON}, cmd, strings.NewReader(string(event)+"\n{\"ti"), 0)
		if got := out.String(); !strings.Contains(got, want) || !strings.Contains(got, "dropped") {
			t.Errorf("got %q, want %q and the count of lost events", got, want)
		}
		if err == nil || !strings.Contains(err.Error(), "broke off") {
			t.Errorf("the stream was cut short, and the error is %v", err)
		}
	}
}
