package redirect

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// The sidecar has no capability, so it edits the sets through rules that do so for a marked
// datagram, which no other user can send. That holds an operation and a key. It is let through,
// to the socket that sent it, only if the edit was made, and otherwise the send fails.
//
//	chain marked {
//		...
//		meta l4proto udp jump edit
//	}
//	chain edit {
//		@th,64,32 == operation add @known4 { the key } accept    # one for each operation
//	}

const editChain = "edit"

// An operation is an edit. Sidecars meet the rules of the release before and
// after their own, so a number never changes its meaning.
type operation uint8

const (
	addKnown       operation = 1
	addUnserved    operation = 2
	deleteUnserved operation = 3
	beginNetworks  operation = 4 // before the first block
	holdBypassing  operation = 5 // only if the sets have not been replaced since beginNetworks
	endBypassing   operation = 6
	holdRefusing   operation = 7
	endRefusing    operation = 8
	holdClosed     operation = 9
)

// A lease is a key of the map of that name. What the sidecar has put in the
// sets counts only while it holds the lease, so nothing stale outlives it for long.
type lease tag

const (
	bypassing lease = iota + 1
	refusing        // its value is the generation of the set unserved
	begun           // never ends
	closed          // the sidecar runs, and takes no callers
)

const (
	leases = "leases"
	// leaseLife is three times [RenewPeriod].
	leaseLife = 3 * RenewPeriod
	// unservedLife clears away what an earlier run of the sidecar has left.
	unservedLife = time.Hour
)

func describeLeases(table *nftables.Table) *nftables.Set {
	return &nftables.Set{Table: table, Name: leases, IsMap: true, Dynamic: true, HasTimeout: true, KeyType: nftables.TypeMark, DataType: nftables.TypeMark}
}

// held also loads the lease's value as a key's tag.
func (l lease) held() match {
	return append(loadTag(tag(l)), &expr.Lookup{SourceRegister: tagRegister, SetName: leases, DestRegister: tagRegister, IsDestRegSet: true})
}

// nftDynsetDelete is NFT_DYNSET_OP_DELETE, of Linux 5.4.
const nftDynsetDelete = 2

// Where a datagram has its parts, counted from the UDP header.
const (
	operationOffset = 8
	keyOffset       = operationOffset + 4
)

func (op operation) header(f family) []byte { return []byte{byte(op), f.protocol, 0, 0} }

func loadFromDatagram(offset, size, into uint32) expr.Any {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: size}
}

func edits(missing features) (rules []rule) {
	on := func(op operation, f family, edit ...match) {
		asked := match{loadFromDatagram(operationOffset, 4, register), &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: op.header(f)}}
		rules = append(rules, accept(all(asked, all(edit...))))
	}
	for _, f := range families {
		key := match{
			loadFromDatagram(keyOffset, 4, tagRegister),
			loadFromDatagram(keyOffset+4, f.addressSize, addressRegister),
			loadFromDatagram(keyOffset+4+f.addressSize, 2, f.portRegister()),
		}
		on(addKnown, f, key, known.add(f))
		on(addUnserved, f, key, match{&expr.Dynset{Operation: unix.NFT_DYNSET_OP_UPDATE, SrcRegKey: tagRegister, SetName: unserved.name(f), Timeout: unservedLife}})
		on(deleteUnserved, f, key, match{&expr.Dynset{Operation: nftDynsetDelete, SrcRegKey: tagRegister, SetName: unserved.name(f)}})
	}
	change := func(l lease, how uint32, life time.Duration) match {
		const value = unix.NFT_REG_2
		return append(loadTag(tag(l)), loadFromDatagram(keyOffset, 4, value),
			&expr.Dynset{Operation: how, SrcRegKey: tagRegister, SrcRegData: value, SetName: leases, Timeout: life})
	}
	on(holdRefusing, ipv4, change(refusing, unix.NFT_DYNSET_OP_UPDATE, leaseLife))
	on(endRefusing, ipv4, change(refusing, nftDynsetDelete, 0))
	on(holdClosed, ipv4, change(closed, unix.NFT_DYNSET_OP_UPDATE, leaseLife))
	on(endBypassing, ipv4, change(bypassing, nftDynsetDelete, 0))
	if !missing.reject {
		on(beginNetworks, ipv4, change(begun, unix.NFT_DYNSET_OP_ADD, 0))
		on(holdBypassing, ipv4, begun.held(), change(bypassing, unix.NFT_DYNSET_OP_UPDATE, leaseLife))
	}
	return rules
}

// editor is a marked UDP socket that is connected to itself.
type editor int

// noAddress completes the key of an operation on a lease.
var noAddress = netip.AddrPortFrom(netip.IPv4Unspecified(), 0)

func (e editor) edit(op operation, t tag, address netip.AddrPort) error {
	datagram := append(op.header(familyOf(address.Addr())), element(t, address)...)
	if _, err := unix.Write(int(e), datagram); err != nil {
		return fmt.Errorf("the pod's rules did not take an edit, as when a set is full or the kernel lacks %s: %w", rejectModule, err)
	}
	_, _ = unix.Read(int(e), datagram) // or the pod's UDP statistics would show errors
	return nil
}
