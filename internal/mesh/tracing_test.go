package mesh

import (
	"strings"
	"testing"
)

var collectors = map[string]string{
	"otel.tracing:4317":                 "grpc://otel.tracing:4317",
	"otel.tracing.svc.":                 "grpc://otel.tracing.svc.:4317",
	"otel:55680":                        "grpc://otel:55680",
	"otel:4318":                         "http://otel:4318/v1/traces",
	"otel/v1/traces":                    "http://otel:4318/v1/traces",
	"http://otel:4317":                  "grpc://otel:4317",
	"https://otel:4317/":                "grpcs://otel:4317",
	"HTTP://otel:4318/":                 "http://otel:4318/v1/traces",
	"http://otel:4317/v1/traces":        "http://otel:4317/v1/traces",
	"http://otel":                       "http://otel:80/v1/traces",
	"https://otel.example/otlp":         "https://otel.example:443/otlp/v1/traces",
	"https://otel.example/a/v1/traces/": "https://otel.example:443/a/v1/traces",
	"grpcs://otel.example:443":          "grpcs://otel.example:443",
	"grpc://10.0.0.1:4318":              "grpc://10.0.0.1:4318",
	"[fd00::1]:4317":                    "grpc://[fd00::1]:4317",
	"[FD00:0:0:0:0:0:0:1]":              "grpc://[FD00:0:0:0:0:0:0:1]:4317",
	"[::ffff:10.0.0.1]:65535":           "grpc://[::ffff:10.0.0.1]:65535",
}

// badCollectors has a part of the error for each.
var badCollectors = map[string]string{
	"":                          "host name",
	":4317":                     "host name",
	"fd00::1":                   "want",
	"$(HOST_IP):4317":           "host name",
	"otel:otlp":                 "HOST:4317",
	"otel:0":                    "port",
	"otel:70000":                "port",
	"udp://otel:6831":           "scheme",
	"grpc://otel/v1/traces":     "no path",
	"http://otel/$(A)":          "path",
	"https://me:secret@otel":    "password",
	"https://otel/?key=secret":  "query",
	"otel:4317,other.otel:4317": "want",
	"otel:":                     "port",
	"http://otel:04317":         "port",
	"http://otel/%41":           "path",
	"\u212aafka:4317":           "host name",
	"[fd00:::1]:4317":           "want",
	"[fd00::1::2]:4317":         "want",
	"[fd00:1]:4317":             "want",
	"[fd000::1]:4317":           "want",
	"[10.0.0.1]:4317":           "want",
	"[::ffff:10.0.0.256]":       "want",
	"[fe80::1%25eth0]":          "IPv6 address",
}

func TestCollectorIsTakenInTheFormsThatPeopleWrite(t *testing.T) {
	for text, want := range collectors {
		if got, err := ParseCollector(" " + text + "\r\n"); err != nil || got.String() != want {
			t.Errorf("%q gives %v and %v, want %s", text, got, err, want)
		}
	}
}

func TestBadCollectorIsRefusedWithItsCause(t *testing.T) {
	for text, want := range badCollectors {
		if _, err := ParseCollector(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

// The injector passes a collector's own text to the sidecar, which must read the same.
func FuzzCollector(f *testing.F) {
	for text := range collectors {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := ParseCollector(text); err == nil {
			if again, err := ParseCollector(c.String()); err != nil || again != c {
				t.Errorf("%q gives %+v, and that %+v and %v", text, c, again, err)
			}
		}
	})
}

func TestSampleRatio(t *testing.T) {
	for text, want := range map[string]float64{"": 0.01, "0": 0, "1": 1, "1e-05": 0.00001, "25%": 0.25} {
		if got, err := ParseSampleRatio(" " + text + "\r\n"); err != nil || got != want {
			t.Errorf("%q gives %v and %v", text, got, err)
		}
	}
	for _, text := range []string{"5", "-0.1", "NaN", "101%", "%", "0,5"} {
		if got, err := ParseSampleRatio(text); err == nil {
			t.Errorf("%q gives %v", text, got)
		}
	}
}
