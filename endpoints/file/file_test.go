package file

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"github.com/weirmesh/weir/endpoints"
)

const smallFile = `services:
  - name: web
    listen: 127.0.0.1:8080
    endpoints: [127.0.0.1:9001]
`

func mustParse(t *testing.T, text string) *Config {
	t.Helper()
	f, err := parseFile("weir.yaml", []byte(text))
	if err != nil {
		t.Fatalf("%v\nin\n%s", err, text)
	}
	return f
}

func mustPolicy(t *testing.T, settings ...endpoints.Setting) endpoints.Policy {
	t.Helper()
	policy, err := endpoints.NewPolicy(settings...)
	must(t, err)
	return policy
}

// meaning is a file without its spelling.
func meaning(f *Config) Config {
	m := *f
	m.path, m.text, m.pems = "", nil, nil
	return m
}

func TestFileLeavesOutWhatHasADefault(t *testing.T) {
	want := Config{Workers: 1, MaxHeadBytes: 131072, HeadTimeout: 30 * time.Second, services: []serviceConfig{{
		Service:   endpoints.Service{ID: endpoints.ServiceID{Name: "web"}, Protocol: endpoints.ProtocolAuto, Policy: mustPolicy(t)},
		listen:    netip.MustParseAddrPort("127.0.0.1:8080"),
		endpoints: []hostPort{{ip: netip.MustParseAddr("127.0.0.1"), port: 9001}},
	}}}
	if got := meaning(mustParse(t, smallFile)); !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%s\nwant\n%s", &got, &want)
	}
}

const fullFile = `admin: localhost:16020
workers: 4
limits: {maxHeadBytes: 4096, headTimeout: 0s, maxConnections: 100, maxBufferBytes: 2097152}
services:
  - name: web
    listen: ":8080"
    protocol: http2
    endpoints: ["[::ffff:10.0.0.1]:1", "[FD00::1]:65535", Backend.Internal:9002]
    policy:
      pool: {maxConnections: 10}
      onTimeout: Close
      retries: {onStatus: [502, 503]}
`

func TestFileSetsEveryKey(t *testing.T) {
	policy := mustPolicy(t, endpoints.Setting{Field: "pool.maxConnections", Value: "10"}, endpoints.Setting{Field: "onTimeout", Value: "Close"}, endpoints.Setting{Field: "retries.onStatus", Value: "502,503"})
	want := Config{
		Admin: netip.MustParseAddrPort("127.0.0.1:16020"), Workers: 4,
		MaxHeadBytes: 4096, MaxConnections: 100, MaxBufferBytes: 2 << 20,
		services: []serviceConfig{{
			Service: endpoints.Service{ID: endpoints.ServiceID{Name: "web"}, Protocol: endpoints.ProtocolHTTP2, Policy: policy},
			listen:  netip.MustParseAddrPort("[::]:8080"),
			endpoints: []hostPort{
				{ip: netip.MustParseAddr("10.0.0.1"), port: 1},
				{ip: netip.MustParseAddr("fd00::1"), port: 65535},
				{name: "backend.internal", port: 9002},
			},
		}},
	}
	if got := meaning(mustParse(t, fullFile)); !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%s\nwant\n%s", &got, &want)
	}
}

// everySetting gives each field of a policy a value that is not its default.
const everySetting = `    policy:
      pool: {maxConnections: 101, maxIdle: 11, maxDialing: 12, maxStreams: 13, idleTimeout: 14s, maxLifetime: 15m,
        maxPending: 16, pendingTimeout: 17ms, pipelineDepth: 18, sharing: Always}
      timeouts: {connect: 19s, tlsHandshake: 20s, request: 21s, stall: 22s, drain: 23s}
      onTimeout: Close
      onDisconnect: Drain
      balancer: {algorithm: ConsistentHash, hashHeader: X-User, slowStart: 24s}
      ejection: {consecutiveFailures: 25, baseDuration: 26s, maxDuration: 27h, maxPercent: 28}
      retries: {attempts: 9, budgetPercent: 29, onStatus: [502, 503]}
`

func TestPrintedFileMeansTheSame(t *testing.T) {
	f := mustParse(t, fullFile)
	f.services[0].Policy = mustParse(t, smallFile+everySetting).services[0].Policy
	if again := mustParse(t, f.String()); !reflect.DeepEqual(meaning(again), meaning(f)) {
		t.Errorf("printed\n%s\nwhich reads as\n%s", f, again)
	}
}

func TestFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	const json = "{\n\t\"services\": [{\n\t\t\"name\":\"web\",\n\t\t\"listen\":\"127.0.0.1:8080\",\n\t\t\"endpoints\":[\"127.0.0.1:9001\"]\n\t}]\n}"
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + smallFile)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	want := mustParse(t, smallFile).String()
	for name, text := range map[string]string{
		"CRLF":              strings.ReplaceAll(smallFile, "\n", "\r\n"),
		"byte order mark":   "\ufeff" + smallFile,
		"UTF-16":            string(wide),
		"no final newline":  strings.TrimSpace(smallFile),
		"comments":          "# proxy\n" + strings.ReplaceAll(smallFile, "\n", " # note\n"),
		"document markers":  "---\n" + smallFile + "---\n",
		"blank sections":    smallFile + "    policy:\n      pool:\n      retries: {onStatus: }\nlimits:\n",
		"quoted numbers":    smallFile + `workers: "1"`,
		"upper-case choice": smallFile + "    protocol: AUTO\n",
		"localhost":         strings.ReplaceAll(smallFile, "127.0.0.1", "LocalHost"),
		"JSON with tabs":    json,
		"JSON from Windows": "\ufeff" + strings.ReplaceAll(json, "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			if got := mustParse(t, text).String(); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}

func TestWholeNumberMayBeWrittenAsAFloat(t *testing.T) {
	floats := strings.NewReplacer("workers: 4", "workers: 4.0", "maxConnections: 10}", "maxConnections: 10.0}", "502", "502.0").Replace(fullFile)
	if got, want := meaning(mustParse(t, floats)), meaning(mustParse(t, fullFile)); !reflect.DeepEqual(got, want) {
		t.Errorf("got\n%s\nwant\n%s", &got, &want)
	}
	if _, err := parseFile("weir.yaml", []byte(smallFile+"workers: 4.05\n")); err == nil || !strings.Contains(err.Error(), "want a whole number") {
		t.Errorf("a fraction gave %v", err)
	}
}

func TestOwnKeysOverrideMergedOnes(t *testing.T) {
	f := mustParse(t, `services:
  - &first
    name: a
    listen: 127.0.0.1:1
    endpoints: [127.0.0.1:9]
    policy: &policy {onTimeout: Close, onDisconnect: Close}
  - <<: *first
    name: b
    listen: 127.0.0.1:2
    policy: {onTimeout: Drain, <<: [*policy, {onDisconnect: Drain}]}
`)
	b := f.services[1]
	if b.ID.Name != "b" || len(b.endpoints) != 1 || b.Policy.OnTimeout != endpoints.AbandonDrain || b.Policy.OnDisconnect != endpoints.AbandonClose {
		t.Errorf("got\n%s", f)
	}
}

func TestMergeKeyMayBeBlankOrAnAliasOfAList(t *testing.T) {
	f := mustParse(t, smallFile+`    policy: {<<: &both [{onTimeout: Close}, {onDisconnect: Close}]}
  - name: api
    <<:
    listen: 127.0.0.1:8081
    endpoints: [127.0.0.1:9002]
    policy: {<<: *both}
`)
	if got := f.services[1].Policy; got.OnTimeout != endpoints.AbandonClose || got.OnDisconnect != endpoints.AbandonClose {
		t.Errorf("got\n%s", f)
	}
}

func TestBadFileNamesTheLineTheFieldAndWhatIsValid(t *testing.T) {
	edit := func(old, replacement string) string { return strings.Replace(smallFile, old, replacement, 1) }
	second := func(name, listen string) string {
		return fmt.Sprintf("%s  - name: %s\n    listen: %q\n    endpoints: [127.0.0.1:9002]\n", smallFile, name, listen)
	}
	for name, c := range map[string]struct{ text, want string }{
		"empty":                {"", `: the file is empty: want YAML or JSON`},
		"only comments":        {"# nothing\n---\n", `: the file is empty`},
		"two documents":        {smallFile + "---\n" + smallFile, `:5: a second document begins here: want one`},
		"tab for indentation":  {edit("    listen", "\tlisten"), `:3: not valid YAML or JSON: found a tab character that violates indentation while scanning a plain scalar from line 2, in "\tlisten: 127.0.0.1:8080"`},
		"wrong indentation":    {edit("    endpoints", "   endpoints"), `:4: not valid YAML or JSON: `},
		"JSON without a comma": {"{\n\"workers\": \"1\"\n\"services\": []}", `:3: not valid YAML or JSON: did not find expected ',' or '}'`},
		"no-break space":       {edit("name: web", "name:\u00a0web"), `:3: not valid YAML or JSON: mapping values are not allowed in this context, in "    listen: 127.0.0.1:8080" after "  - name:\u00a0web"`},
		"comment with slashes": {"// mine\n\n" + smallFile, `:3: not valid YAML or JSON: mapping values are not allowed in this context, in "services:" after "// mine"`},
		"Latin-1":              {"# caf\xe9\n" + smallFile, `: not valid text: `},
		"not a mapping":        {"- web", `:1: a list is not valid: want a mapping with the keys admin, workers, limits, services`},
		"unknown key":          {smallFile + "worker: 2", `:5: unknown key "worker": want one of admin, workers, limits, services`},
		"key in another case":  {smallFile + "    Policy: {}", `:5: services[0]: unknown key "Policy": want one of name, listen, protocol, endpoints, tls, policy, rules`},
		"unknown policy key":   {smallFile + "    policy:\n      balancer: {algo: x}", `:6: services[0].policy.balancer: unknown key "algo": want one of algorithm, hashHeader, hashCookie, slowStart`},
		"control characters":   {smallFile + `"a\e[2J\n": 1`, `:5: unknown key "a\x1b[2J\n"`},
		"repeated key":         {smallFile + "    name: api", `:5: services[0]: the key "name" is already on line 2`},
		"no services":          {"workers: 1", `:1: the key "services" is missing: want a list`},
		"empty services":       {"services: []", `:1: services: an empty list is not valid: want a list of one or more services`},
		"no name":              {edit("name: web", "protocol: tcp"), `:2: services[0]: the key "name" is missing`},
		"bad name":             {edit("web", "my web"), `:2: services[0].name: "my web" is not valid: want 1 to 63 ASCII letters`},
		"repeated name":        {second("web", "127.0.0.1:8081"), `:5: services[1].name: "web" is already the name on line 2`},
		"repeated listen":      {second("api", "localhost:8080"), `:6: services[1].listen: "localhost:8080" is taken by services[0].listen ("127.0.0.1:8080") on line 3`},
		"overlapping listen":   {second("api", ":8080"), `:6: services[1].listen: ":8080" is taken by services[0].listen`},
		"listen on admin":      {smallFile + "admin: 0.0.0.0:8080", `:3: services[0].listen: "127.0.0.1:8080" is taken by admin`},
		"listen without host":  {edit("127.0.0.1:8080", "8080"), `:3: services[0].listen: "8080" is not valid: want an IP address and a port`},
		"listen on a name":     {edit("127.0.0.1:8080", "web.internal:8080"), `:3: services[0].listen: "web.internal:8080" is not valid`},
		"unknown protocol":     {smallFile + "    protocol: grpc", `:5: services[0].protocol: "grpc" is not valid: want one of auto, http, http2, tcp`},
		"endpoints not a list": {edit("[127.0.0.1:9001]", "127.0.0.1:9001"), `:4: services[0].endpoints: "127.0.0.1:9001" is not valid: want a list`},
		"no endpoints":         {edit("[127.0.0.1:9001]", "[]"), `:4: services[0].endpoints: an empty list is not valid`},
		"repeated endpoint":    {edit("9001", "9001, localhost:9001"), `:4: services[0].endpoints[1]: "localhost:9001" is already listed on line 4`},
		"own listener":         {edit("9001", "8080"), `:4: services[0].endpoints[0]: "127.0.0.1:8080" is where this proxy listens for the service "web"`},
		"own wildcard":         {second("api", ":9001"), `:4: services[0].endpoints[0]: "127.0.0.1:9001" is where this proxy listens for the service "api"`},
		"no workers":           {smallFile + "workers: 0", `:5: workers: "0" is not valid: want a whole number from 1 to 256`},
		"blank value":          {smallFile + "workers:\n", `:5: workers: an empty value is not valid`},
		"tiny buffer limit":    {smallFile + "limits: {maxBufferBytes: 64}", `:5: limits.maxBufferBytes: "64" is not valid: want a whole number from 1048576 to 1099511627776, or 0`},
		"duration needs unit":  {smallFile + "    policy: {timeouts: {request: 5}}", `:5: services[0].policy.timeouts.request: "5" is not valid: want a duration with a unit`},
		"section as a value":   {smallFile + "    policy: {balancer: RoundRobin}", `:5: services[0].policy.balancer: "RoundRobin" is not valid: want a mapping with the keys algorithm, hashHeader, hashCookie, slowStart`},
		"value as a list":      {smallFile + "    policy: {onTimeout: [Close]}", `:5: services[0].policy.onTimeout: a list is not valid: want one of Drain, Close`},
		"bad status":           {smallFile + "    policy:\n      retries:\n        onStatus:\n          - 503\n          - 5xx", `:9: services[0].policy.retries.onStatus[1]: "5xx" is not valid: want a list of HTTP statuses`},
		"hash with no key":     {smallFile + "    policy: {balancer: {algorithm: consistenthash}}", `:5: services[0].policy: want balancer.algorithm ConsistentHash together with exactly one of`},
		"bad cookie":           {smallFile + "    policy: {balancer: {algorithm: ConsistentHash, hashCookie: a=b}}", `:5: services[0].policy.balancer.hashCookie: "a=b" is not valid: want the name of a cookie`},
		"merge of itself":      {smallFile + "limits: &l {<<: *l}", `:5: limits: "<<" leads back to itself`},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parseFile("weir.yaml", []byte(c.text))
			if err == nil || !strings.HasPrefix(err.Error(), "weir.yaml"+c.want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got  %v\nwant weir.yaml%s, and no other fault", err, c.want)
			}
		})
	}
}

func TestEndpointIsAHostAndAPort(t *testing.T) {
	for value, want := range map[string]bool{
		"db:1": true, "_pg.db-1.internal.:65535": true, "10-0-0-1.pods:1": true, "3f2a:1": true, "[::1]:1": true,
		"db": false, "db:": false, "db:0": false, "db:65536": false, "db:http": false, "db:+1": false, ":1": false,
		"0.0.0.0:1": false, "[::]:1": false, "::1:1": false, "224.0.0.1:1": false, "[fe80::1%eth0]:1": false,
		"10.0.0.256:1": false, "10.0.1:1": false, "010.0.0.1:1": false, "a..b:1": false, "a b:1": false,
		"http://db:1": false, "db:1/": false, strings.Repeat("a.", 128) + ":1": false,
	} {
		if got := endpointField(new(hostPort)).Set(value); got != want {
			t.Errorf("%q: valid is %t, want %t", value, got, want)
		}
	}
}

func TestListenersOverlapOnlyWhenOneCoversTheOther(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"127.0.0.1:1", "127.0.0.2:1"}: false,
		{"[::]:1", "[::]:2"}:           false,
		{"0.0.0.0:1", "[::1]:1"}:       false,
		{"0.0.0.0:1", "127.0.0.1:1"}:   true,
		{"0.0.0.0:1", "[::]:1"}:        true,
		{"[::1]:1", "[::]:1"}:          true,
	} {
		if got := overlap(netip.MustParseAddrPort(pair[0]), netip.MustParseAddrPort(pair[1])); got != want {
			t.Errorf("%v: got %t, want %t", pair, got, want)
		}
	}
}

func TestWildcardListenerAllowsItsPortOnOtherMachinesOnly(t *testing.T) {
	own := newOwnListeners(mustParse(t, strings.Replace(smallFile, "127.0.0.1:8080", `":8080"`, 1)).services)
	own.local = func() map[netip.Addr]bool { return map[netip.Addr]bool{netip.MustParseAddr("192.0.2.1"): true} }
	for address, want := range map[string]bool{"192.0.2.1:8080": true, "[::1]:8080": true, "192.0.2.2:8080": false, "192.0.2.1:8081": false} {
		if _, got := own.find(netip.MustParseAddrPort(address)); got != want {
			t.Errorf("%s: own is %t, want %t", address, got, want)
		}
	}
}

func TestFaultsAreReportedTogetherUpToALimit(t *testing.T) {
	text := smallFile
	for n := 1; n <= maxFaults+5; n++ {
		text += fmt.Sprintf("key%d: 1\n", n)
		_, err := parseFile("weir.yaml", []byte(text))
		report := fmt.Sprint(err)
		if strings.Count(report, "unknown key") != min(n, maxFaults) || strings.Contains(report, "more faults") != (n > maxFaults) {
			t.Fatalf("with %d faults, got\n%s", n, report)
		}
	}
}

func TestAliasesCannotAskForEndlessWork(t *testing.T) {
	nested := "&m0 {headTimeout: 1s}"
	for level := 1; level < maxMergeDepth; level++ {
		nested = fmt.Sprintf("&m%d {<<: [%s%s]}", level, nested, strings.Repeat(fmt.Sprintf(", *m%d", level-1), 9))
	}
	_, err := parseFile("weir.yaml", []byte(smallFile+"limits: "+nested))
	if err == nil || !strings.Contains(err.Error(), "aliases make the file too large") {
		t.Errorf("got %v", err)
	}
}

func TestServicesAreLimitedInNumber(t *testing.T) {
	var text strings.Builder
	text.WriteString("services:\n")
	for i := range maxServices {
		fmt.Fprintf(&text, "- {name: s%d, listen: 127.0.0.1:%d, endpoints: [db:1]}\n", i, i+1)
	}
	mustParse(t, text.String())
	text.WriteString("- {name: last, listen: 127.0.0.2:1, endpoints: [db:1]}\n")
	if _, err := parseFile("weir.yaml", []byte(text.String())); err == nil || !strings.Contains(err.Error(), "want at most 1000") {
		t.Errorf("got %v", err)
	}
}

func TestFileIsLimitedInSize(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weir.yaml")
	text := smallFile + strings.Repeat("#", maxFileBytes-len(smallFile))
	writeFile(t, path, text)
	if _, err := Load(path); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	writeFile(t, path, text+"#")
	if _, err := Load(path); err == nil || !strings.Contains(err.Error(), path+": the file is too large") {
		t.Errorf("past the limit: got %v", err)
	}
}

func TestMissingFileIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "weir.yaml")
	if _, err := Load(path); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), path) {
		t.Errorf("got %v", err)
	}
}

func TestSamplesAreValid(t *testing.T) {
	samples, err := filepath.Glob("../../config/standalone/*")
	if err != nil || len(samples) == 0 {
		t.Fatalf("found no samples: %v", err)
	}
	for _, path := range samples {
		if _, err := Load(path); err != nil {
			t.Error(err)
		}
	}
}

func FuzzAcceptedFilePrintsAsItself(f *testing.F) {
	f.Add(smallFile)
	f.Add(fullFile)
	f.Add(canaryFile)
	f.Add(smallFile + `    policy: {balancer: {algorithm: ConsistentHash, hashCookie: "*a#"}}`)
	f.Add(routerFile + everyRuleKey)
	f.Add(smallFile + "limits: &l {<<: [*l, {headTimeout: 1us}]}")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := parseFile("weir.yaml", []byte(text))
		if err != nil {
			return
		}
		for _, s := range file.services {
			for id := range s.Routes.Services {
				if !slices.ContainsFunc(file.services, func(b serviceConfig) bool { return b.ID == id && len(b.endpoints) > 0 }) {
					t.Errorf("a rule names %q, which has no endpoints", id)
				}
			}
			for i := 0; s.Routes != nil && i < len(s.Routes.Rules); i++ {
				must(t, s.Routes.Rules[i].Check())
			}
		}
		if again := mustParse(t, file.String()); !reflect.DeepEqual(meaning(again), meaning(file)) {
			t.Errorf("printed\n%s\nwhich reads as\n%s", file, again)
		}
	})
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
