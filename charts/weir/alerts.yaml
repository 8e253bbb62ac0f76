# Prometheus rules for Weir. Each alert has an entry in the runbook.
# A request between meshed pods is counted by both sidecars, so every rule on traffic names a direction.
groups:
  - name: weir-services
    rules:
      # A cause has no series until it occurs, and rate() leaves out a series' first sample.
      # That counts here if the sidecar was being scraped before, or has just started.
      - record: weir:errors:rate5m
        expr: |
          sum without (first) (
            rate(weir_errors_total[5m])
            or label_replace(
              (min_over_time(weir_errors_total[5m]) unless weir_errors_total offset 5m) / 300
                and on (job, instance) (weir_build_info offset 5m or max_over_time(process_start_time_seconds[5m]) > time() - 300),
              "first", "true", "", ""
            )
          )
      - alert: WeirServiceFailing
        expr: |
          sum by (service_namespace, service) (rate(weir_requests_total{direction="outbound", service!="", status_class=~"5xx|none"}[5m]))
            / (sum by (service_namespace, service) (rate(weir_requests_total{direction="outbound", service!=""}[5m])) > 0.1)
            > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.service_namespace }}/{{ $labels.service }} fail."
          runbook_url: docs/runbook.md#weirservicefailing
      # These leave no 5xx: a TCP connection that fails, and a caller that is denied.
      - alert: WeirConnectionsFailing
        expr: |
          (sum by (service_namespace, service) (weir:errors:rate5m{direction="outbound", service!="", cause!~"queue_.+|caller_left|peer_busy|request_timeout|bad_request"}) > 0.05)
            > 0.05 * sum by (service_namespace, service) (
              sum without (status_class) (rate(weir_requests_total{direction="outbound"}[5m])) + rate(weir_tunnels_total{direction="outbound"}[5m])
            )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanize }} connections or calls a second to {{ $labels.service_namespace }}/{{ $labels.service }} fail or are denied."
          runbook_url: docs/runbook.md#weirconnectionsfailing
      - alert: WeirPodRefusingCallers
        expr: |
          sum by (namespace, pod, cause) (weir:errors:rate5m{direction="inbound", cause=~"connect_refused|denied|plaintext_refused|no_policy|no_identity"}) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} turns callers away: {{ $labels.cause }}."
          runbook_url: docs/runbook.md#weirpodrefusingcallers
      - alert: WeirServiceSaturated
        expr: |
          sum by (service_namespace, service) (weir:errors:rate5m{direction="outbound", service!="", cause=~"queue_.+|caller_left|peer_busy"})
            / (sum by (service_namespace, service) (rate(weir_requests_total{direction="outbound", service!=""}[5m])) > 0.1)
            > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service_namespace }}/{{ $labels.service }} is at its bound, and {{ $value | humanizePercentage }} of its requests are shed."
          runbook_url: docs/runbook.md#weirservicesaturated
      - alert: WeirDrainsGivenUp
        expr: sum by (service_namespace, service) (rate(weir_drains_given_up_total{direction="outbound", service!=""}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Abandoned requests to {{ $labels.service_namespace }}/{{ $labels.service }} do not end, so its work may pass the bound."
          runbook_url: docs/runbook.md#weirdrainsgivenup
      # Only a request readmits an endpoint, so an idle caller's verdict may be old.
      - alert: WeirEndpointsEjected
        expr: |
          max by (service_namespace, service) (
            sum without (state) (weir_endpoints{direction="outbound", service!="", state!="healthy"}) > 0
              and sum without (status_class) (rate(weir_requests_total{direction="outbound"}[5m])) > 0
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A caller keeps {{ $value }} of the endpoints of {{ $labels.service_namespace }}/{{ $labels.service }} out."
          runbook_url: docs/runbook.md#weirendpointsejected
      - alert: WeirRetryBudgetSpent
        expr: sum by (service_namespace, service) (rate(weir_retries_denied_total{direction="outbound", service!=""}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers of {{ $labels.service_namespace }}/{{ $labels.service }} want more retries than their budget allows."
          runbook_url: docs/runbook.md#weirretrybudgetspent
  - name: weir-sidecars
    rules:
      - record: weir:errors:rate2m
        expr: |
          sum without (first) (
            rate(weir_errors_total[2m])
            or label_replace(
              (min_over_time(weir_errors_total[2m]) unless weir_errors_total offset 2m) / 120
                and on (job, instance) (weir_build_info offset 2m or max_over_time(process_start_time_seconds[2m]) > time() - 120),
              "first", "true", "", ""
            )
          )
      - alert: WeirSidecarWithoutController
        expr: weir_discovery_staleness_seconds > 300
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has had no controller for {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#weirsidecarwithoutcontroller
      - alert: WeirAddressesUnverified
        expr: sum by (namespace, pod) (weir:errors:rate2m{direction="outbound", cause="unverified_destination"}) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Calls from {{ $labels.namespace }}/{{ $labels.pod }} are refused, since the controller has not said what is at their addresses."
          runbook_url: docs/runbook.md#weiraddressesunverified
      # A sidecar renews at half of the lifetime, and the most that it has had left stands in for that.
      - alert: WeirSidecarCertificateExpiring
        expr: |
          weir_certificate_expiration_timestamp_seconds - time()
            < clamp_min(max_over_time((weir_certificate_expiration_timestamp_seconds - time())[1d:10m]), 0) / 4
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pod }} has not renewed its certificate, which has {{ $value | humanizeDuration }} left."
          runbook_url: docs/runbook.md#weirsidecarcertificateexpiring
      - alert: WeirSidecarLagging
        expr: histogram_quantile(0.99, sum by (namespace, pod, le) (rate(weir_loop_lag_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Events in the sidecar of {{ $labels.namespace }}/{{ $labels.pod }} wait up to {{ $value | humanizeDuration }}."
          runbook_url: docs/runbook.md#weirsidecarlagging
      - alert: WeirSidecarNearConnectionLimit
        expr: weir_open_connections / weir_max_connections > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} is at {{ $value | humanizePercentage }} of its limit on connections."
          runbook_url: docs/runbook.md#weirsidecarnearconnectionlimit
      - alert: WeirSidecarPanicked
        expr: increase(weir_panics_total[15m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The sidecar of {{ $labels.namespace }}/{{ $labels.pod }} has ended a connection because of a bug."
          runbook_url: docs/runbook.md#weirsidecarpanicked
      # One alert for each reason, since a collector that is down affects every pod.
      - alert: WeirSpansDropped
        expr: |
          sum by (reason) (rate(weir_spans_dropped_total[5m]))
            / scalar(sum(rate(weir_spans_dropped_total[5m])) + sum(rate(weir_spans_exported_total[5m])))
            > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the sidecars' spans are dropped: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#weirspansdropped
  - name: weir-agent
    rules:
      - alert: WeirAgentWithoutAPIServer
        expr: weir_agent_watching == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The node agent {{ $labels.pod }} hears of no new pods, so meshed pods cannot start on its node."
          runbook_url: docs/runbook.md#weiragentwithoutapiserver
      - alert: WeirAgentFailing
        expr: rate(weir_agent_install_failures_total[5m]) > 0 and weir_agent_pods_starting > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The node agent {{ $labels.pod }} keeps failing to install a pod's rules, so that pod cannot start."
          runbook_url: docs/runbook.md#weiragentfailing
  - name: weir-controller
    rules:
      - alert: WeirControllerDown
        expr: absent(weir_controller_streams)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Weir's controller can be scraped.
          runbook_url: docs/runbook.md#weircontrollerdown
      - alert: WeirControllerWithoutLeader
        expr: max(leader_election_master_status{name="weir-controller"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Weir's controller holds its Lease.
          runbook_url: docs/runbook.md#weircontrollerwithoutleader
      - alert: WeirControllerPushesSlow
        expr: histogram_quantile(0.99, sum by (pod, le) (rate(weir_controller_push_delay_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pod }} takes up to {{ $value | humanizeDuration }} to tell sidecars of a change."
          runbook_url: docs/runbook.md#weircontrollerpushesslow
      - alert: WeirControllerCertificateExpiring
        expr: min by (certificate) (weir_controller_certificate_expiration_timestamp_seconds{certificate!="serving"}) - time() < 7 * 86400
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Weir's {{ $labels.certificate }} has {{ $value | humanizeDuration }} left."
          runbook_url: docs/runbook.md#weircontrollercertificateexpiring
