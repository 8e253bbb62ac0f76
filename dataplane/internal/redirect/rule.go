package redirect

import (
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/internal/mesh"
)

// A match is a run of expressions that abandons its rule unless the packet
// fits. A rule is a match followed by an action.
type (
	match []expr.Any
	rule  []expr.Any
)

// register holds each value between the expression that loads it and the one
// that uses it. It is 16 bytes wide, enough for an IPv6 address.
const register = unix.NFT_REG_1

// loopbackIndex is the index of lo in every network namespace.
const loopbackIndex = 1

// Header layouts: RFC 791 section 3.1, RFC 8200 section 3, RFC 9293 section 3.1.
const (
	tcpSourceOffset      = 0
	tcpDestinationOffset = 2
	tcpFlagsOffset       = 13

	tcpSYN = 0x02
	tcpRST = 0x04
	tcpACK = 0x10
)

// family is a version of IP, and where its header has each field.
type family struct {
	protocol                      byte
	addressSize                   uint32
	hopLimit, source, destination uint32
	loopback                      netip.Prefix
	suffix                        string // of its sets' names
	addressType                   nftables.SetDatatype
	blockBits                     []int // the lengths that a block's prefix can have, the commonest first
}

var (
	ipv4 = family{
		protocol: unix.NFPROTO_IPV4, addressSize: 4, hopLimit: 8, source: 12, destination: 16, loopback: netip.MustParsePrefix("127.0.0.0/8"),
		suffix: "4", addressType: nftables.TypeIPAddr, blockBits: []int{16, 24, 8, 32, 0},
	}
	ipv6 = family{
		protocol: unix.NFPROTO_IPV6, addressSize: 16, hopLimit: 7, source: 8, destination: 24, loopback: netip.MustParsePrefix("::1/128"),
		suffix: "6", addressType: nftables.TypeIP6Addr, blockBits: []int{56, 64, 48, 40, 32, 24, 16, 8, 0},
	}

	families = []family{ipv4, ipv6}
)

func (f family) matches() match { return metaIs(expr.MetaKeyNFPROTO, []byte{f.protocol}) }

func all(matches ...match) match { return slices.Concat(matches...) }

func accept(m match) rule {
	return append(rule(m), &expr.Verdict{Kind: expr.VerdictAccept})
}

func jump(m match, chain string) rule {
	return append(rule(m), &expr.Verdict{Kind: expr.VerdictJump, Chain: chain})
}

func reset(m match) rule {
	return append(rule(m), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST})
}

func drop(m match) rule {
	return append(rule(m), &expr.Verdict{Kind: expr.VerdictDrop})
}

func skip(m match) rule {
	return append(rule(m), &expr.Verdict{Kind: expr.VerdictReturn})
}

func redirect(m match, port uint16) rule {
	return append(rule(m),
		&expr.Immediate{Register: register, Data: portBytes(port)},
		&expr.Redir{RegisterProtoMin: register},
	)
}

func toLoopback() match   { return metaIs(expr.MetaKeyOIF, nativeBytes(loopbackIndex)) }
func fromLoopback() match { return metaIs(expr.MetaKeyIIF, nativeBytes(loopbackIndex)) }

func fromUser(uid uint32) match { return metaIs(expr.MetaKeySKUID, nativeBytes(uid)) }

// fromPort must follow a match for TCP.
func fromPort(port uint16) match {
	return match{loadPort(tcpSourceOffset, register), &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: portBytes(port)}}
}

func toPort(port uint16) match { return toPorts(mesh.PortRange{First: port, Last: port}) }

func toPorts(ports mesh.PortRange) match {
	return append(isTCP(),
		loadPort(tcpDestinationOffset, register),
		&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: portBytes(ports.First), ToData: portBytes(ports.Last)},
	)
}

func toNetwork(network netip.Prefix) match {
	f := familyOf(network.Addr())
	mask := net.CIDRMask(network.Bits(), network.Addr().BitLen())
	return all(f.matches(), fieldIs(expr.PayloadBaseNetworkHeader, f.destination, mask, network.Masked().Addr().AsSlice()))
}

func opensConnection() match { return tcpFlagsAre(tcpSYN|tcpACK, tcpSYN) }

// continuesConnection matches any segment that can carry data, bar the first.
func continuesConnection() match { return tcpFlagsAre(tcpRST|tcpACK, tcpACK) }

func tcpFlagsAre(mask, want byte) match {
	return all(isTCP(), fieldIs(expr.PayloadBaseTransportHeader, tcpFlagsOffset, []byte{mask}, []byte{want}))
}

// conntrackHas matches when any of the bits is set in a connection's state or status.
func conntrackHas(key expr.CtKey, bits uint32) match { return conntrackBits(key, bits, expr.CmpOpNeq) }

func notRedirected() match {
	return conntrackBits(expr.CtKeySTATUS, statusDestinationNAT, expr.CmpOpEq)
}

// A packet's direction in its connection: enum ip_conntrack_dir in Linux.
const (
	originalDirection = 0
	replyDirection    = 1
)

func inDirection(direction byte) match {
	return match{&expr.Ct{Key: expr.CtKeyDIRECTION, Register: register}, &expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: []byte{direction}}}
}

// conntrackBits compares some bits with none.
func conntrackBits(key expr.CtKey, bits uint32, op expr.CmpOp) match {
	none := make([]byte, 4)
	return match{
		&expr.Ct{Key: key, Register: register},
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: 4, Mask: nativeBytes(bits), Xor: none},
		&expr.Cmp{Op: op, Register: register, Data: none},
	}
}

func loadPort(offset, into uint32) expr.Any {
	return &expr.Payload{DestRegister: into, Base: expr.PayloadBaseTransportHeader, Offset: offset, Len: 2}
}

func isTCP() match {
	return metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_TCP})
}

func metaIs(key expr.MetaKey, want []byte) match { return metaCompares(key, expr.CmpOpEq, want) }

func metaCompares(key expr.MetaKey, op expr.CmpOp, with []byte) match {
	return match{
		&expr.Meta{Key: key, Register: register},
		&expr.Cmp{Op: op, Register: register, Data: with},
	}
}

// fieldIs matches when the bits of a header field that are set in mask equal want.
func fieldIs(header expr.PayloadBase, offset uint32, mask, want []byte) match {
	size := uint32(len(mask))
	return match{
		&expr.Payload{DestRegister: register, Base: header, Offset: offset, Len: size},
		&expr.Bitwise{SourceRegister: register, DestRegister: register, Len: size, Mask: mask, Xor: make([]byte, size)},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: want},
	}
}

func portBytes(port uint16) []byte {
	return binary.BigEndian.AppendUint16(nil, port)
}

func nativeBytes(value uint32) []byte { return binary.NativeEndian.AppendUint32(nil, value) }
