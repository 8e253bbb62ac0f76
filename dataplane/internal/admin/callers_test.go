package admin

import (
	"io"
	"strings"
	"testing"

	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/endpoints"
)

func TestCallersHaveOnlyTheSeriesThatTheyNeed(t *testing.T) {
	account := endpoints.Account{Namespace: "shop", Name: "clerk"}
	text, err := io.ReadAll(&exposition{sections: []section{
		callerSection([]edge.Series{
			{Labels: edge.Labels{Port: 80, Account: account, Workload: "till"}, Secured: true, Connections: 1, Requests: [6]uint64{2: 7}},
			{Labels: edge.Labels{Workload: edge.OtherWorkload}, Denials: []edge.Denial{{Cause: fault.Plaintext, Count: 3}}},
		}),
		workloadSection(account, endpoints.Workload{Kind: "Deployment", Name: "till"}),
		workloadSection(endpoints.Account{}, endpoints.Workload{}),
	}})
	check(t, err)
	var got strings.Builder
	for line := range strings.Lines(string(text)) {
		if !strings.HasPrefix(line, "#") {
			got.WriteString(line)
		}
	}
	want := strings.NewReplacer(
		"TILL", `direction="inbound",port="80",caller_namespace="shop",caller_account="clerk",caller_workload="till",secured="true"`,
		"OTHER", `direction="inbound",port="",caller_namespace="",caller_account="",caller_workload="(other)",secured="false"`,
	).Replace(`weir_caller_requests_total{TILL,status_class="2xx"} 7
weir_caller_requests_total{TILL,status_class="5xx"} 0
weir_caller_connections_total{TILL} 1
weir_caller_connections_total{OTHER} 0
weir_caller_denials_total{OTHER,cause="plaintext_refused"} 3
weir_workload_info{account="clerk",workload="till",workload_kind="Deployment"} 1
`)
	if got.String() != want {
		t.Errorf("got\n%swant\n%s", &got, want)
	}
}
