//go:build linux

package cluster

import (
	"context"
	"net/netip"

	"github.com/weirmesh/weir/e2e/bench/configs"
	"github.com/weirmesh/weir/e2e/bench/internal/bench"
)

const appPackage = "./e2e/bench/app"

// application is what a pod serves at [endpointPort]. All but nginx are kinds of [appPackage]'s program.
type application string

const (
	nginxApp   application = "nginx"   // [bench.Reply] to any request
	patternApp application = "pattern" // the protocol of package pattern
	grpcApp    application = "grpc"    // the health service
	httpApp    application = "http"    // that reply, and downloads of the pattern
)

// startApplication runs it in a new pod, which has no proxy yet.
func (c *cluster) startApplication(ctx context.Context, app application) (podNetwork, error) {
	network, err := newPodNetwork()
	if err != nil {
		return network, err
	}
	listen := netip.AddrPortFrom(netip.IPv4Unspecified(), endpointPort)
	argv := []string{bench.Built(appPackage), string(app), listen.String()}
	if app == nginxApp {
		argv, err = configs.Backend{Dir: c.group.Path(""), Body: bench.Reply, Listen: listen}.Configure(c.group.Path(network.name + ".conf"))
	}
	if err != nil {
		return network, err
	}
	server, err := c.group.StartArgs(string(app), network.command(0, argv...)...)
	if err != nil {
		return network, err
	}
	return network, server.AwaitListening(ctx, netip.AddrPortFrom(network.address, endpointPort))
}
