// Package netpoll serves TCP connections from a fixed group of level-triggered
// epoll loops, with no goroutine per connection. It runs on Linux only.
//
// # Ownership
//
// A [Loop] is one goroutine. It owns its connections, listeners, timers and
// buffers, and only that goroutine may touch them. Other goroutines hand it
// work with [Loop.Post]. Code that runs on a loop must never block.
//
// # Handlers
//
// A [Conn] has one callback, [Handler.Ready], which means "something changed".
// The handler looks at the connection's state and makes what progress it can.
// No method of a Conn calls a handler: they are called only by the loop, one
// at a time, so a handler can work on any connection of its loop without being
// re-entered.
//
// # Backpressure
//
// Input stays with a connection until it is consumed, and the socket is not
// read while too much has piled up. So a relay that consumes from one side only
// while the other is not [Conn.Congested] holds a bounded amount, and the
// sender is slowed by TCP. A connection with nothing pending holds no buffer.
//
// As a loop nears its share of [Config.BufferLimit], it reads and writes in smaller
// pieces, and its handlers should refuse new work: see [buffer.Pool.Scarce]. No
// connection fails for lack of memory. Past the limit, one that is relayed adds
// about 1 KiB of input and 2 KiB of output, or a record of each if it has a codec.
// [Conn.SetReadLimit] says how a handler gets more.
//
// Under a [Config.SocketLimit], the kernel's buffers are rationed too. A socket's start small and
// grow with its traffic. What stalled sockets hold beyond that limit is taken from the buffers.
// Only [Loop.Guard] resets connections for want of memory, when the process would otherwise be killed.
//
// # Peers that stop
//
// A peer that has vanished fails its connection with ETIMEDOUT after 90 s of silence,
// with or without output on its way. One that answers but does not read is waited
// for without end, unless the connection is closed or has a [Conn.LimitStall].
//
// # Streams
//
// A Conn can have a [Transport] in place of a socket. Its handler cannot tell, and all
// of the above holds for it.
//
// # A turn
//
// Each turn waits for events, reads the clock once, gives every ready socket
// one read, fires the timers that are due, runs posted work, and then writes
// what was queued, one write for each connection.
//
// # Panics
//
// A turn is made of steps: a connection's event, a timer, a posted task. The loop
// recovers from a panic in a step that is some [Owner]'s work, if [Loop.OnPanic]
// agrees, and terminates that owner. A connection owns its events. Timers and tasks
// have an owner if they were given one. Any other panic ends the process, since it
// came in work on state that all connections depend on.
package netpoll
