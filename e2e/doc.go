// Package e2e holds the tests that run against a real cluster. They carry the
// build tag e2e; docs/internals/testing.md says how to run them and add to them.
//
// Starting a pod is the main cost, so add a case to a test that has the pods already:
//
//   - TestServicesBehaveAsWithKubeProxy has six servers, a meshed caller, and a plain one that must see the same.
//   - TestTrafficBetweenNodes has two callers on one node and servers on both, for what depends on nodes and zones.
//   - TestPodsLiveAndEndAsWithoutTheMesh has one server, for a pod's start, end and failures.
//   - TestMeshedPodsTakeTheirCallers has a meshed server with every protocol, and meshed and unmeshed callers, for
//     mutual TLS and InboundPolicy.
//   - TestRoutes has a server, its canary, callers in two namespaces, and Gateway API's CRDs.
//   - TestDashboardsShowWhatHappened has servers, callers, an unmeshed pod, a route and Prometheus, for metrics and
//     panels. Alerts are tested in package monitoring, with no cluster.
//   - injection_test.go needs no pod. It asks for admission in a dry run.
//
// The cluster has Gateway API's CRDs only while a test needs them, so the others show that Weir works without.
//
// The tests of plaintext call meshed pods while a capture reads every packet on both nodes. Each capture ends with
// one unmeshed call, which it must read. WEIR_SOAK_SEED repeats the seed that a test with random faults has logged.
package e2e
