//go:build linux

package main

import "testing"

func TestStreamsThatDoNotAddUpAreRefused(t *testing.T) {
	const n, bytes = 1000, 1000 * len(replyBody)
	if err := (h2loadRun{succeeded: n, ok: n + 3, dataBytes: bytes, served: n + 64}).check(); err != nil {
		t.Error(err)
	}
	for name, run := range map[string]h2loadRun{
		"nothing sent":          {},
		"a failure":             {succeeded: n, ok: n, dataBytes: bytes, served: n, failed: 1},
		"a redirect":            {succeeded: n, ok: n - 1, dataBytes: bytes, served: n},
		"answered by the proxy": {succeeded: n, ok: n, dataBytes: bytes, served: n - 1},
		"sent twice":            {succeeded: n, ok: n, dataBytes: bytes, served: 2 * n},
		"a short reply":         {succeeded: n, ok: n, dataBytes: bytes - 1, served: n},
		"long replies":          {succeeded: n, ok: n, dataBytes: 2 * bytes, served: n},
	} {
		if run.check() == nil {
			t.Errorf("%s: accepted", name)
		}
	}
}
