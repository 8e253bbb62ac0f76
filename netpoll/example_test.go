package netpoll_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"sync"

	"github.com/weirmesh/weir/netpoll"
)

// echoServer sends back what it receives.
type echoServer struct{}

func (echoServer) Accepted(c *netpoll.Conn) {
	c.SetHandler(netpoll.HandlerFunc(func() {
		if c.Congested() {
			return // the input piles up, reading stops, and TCP slows the sender
		}
		c.Write(c.Input())
		c.Consume(len(c.Input()))
		if c.ReadErr() != nil {
			c.Close()
		}
	}))
}

func (echoServer) AcceptFailed(err error) { log.Print(err) }

func Example() {
	group, err := netpoll.NewGroup(netpoll.Config{})
	if err != nil {
		panic(err)
	}
	defer group.Close()
	listener, err := group.Loops()[0].Listen(netip.MustParseAddrPort("127.0.0.1:0"), echoServer{})
	if err != nil {
		panic(err)
	}
	address := net.TCPAddrFromAddrPort(listener.Addr())

	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	running.Go(func() {
		if err := group.Run(ctx); err != nil {
			panic(err)
		}
	})

	client, err := net.DialTCP("tcp", nil, address)
	if err != nil {
		panic(err)
	}
	defer client.Close()
	fmt.Fprint(client, "hello")
	if err := client.CloseWrite(); err != nil {
		panic(err)
	}
	reply, err := io.ReadAll(client)
	fmt.Println(string(reply), err)
	// Output: hello <nil>
}
