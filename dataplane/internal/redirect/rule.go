package redirect

import (
	"encoding/binary"
	"net"
	"net/netip"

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
	ipv4DestinationOffset = 16
	ipv6DestinationOffset = 24
	tcpDestinationOffset  = 2
	tcpFlagsOffset        = 13

	tcpSYN = 0x02
	tcpACK = 0x10
)

func skip(m match) rule {
	return append(rule(m), &expr.Verdict{Kind: expr.VerdictReturn})
}

func redirect(m match, port uint16) rule {
	return append(rule(m),
		&expr.Immediate{Register: register, Data: portBytes(port)},
		&expr.Redir{RegisterProtoMin: register},
	)
}

func toLoopback() match {
	return metaIs(expr.MetaKeyOIF, binary.NativeEndian.AppendUint32(nil, loopbackIndex))
}

func toAnotherHost() match {
	return match{
		&expr.Fib{Register: register, FlagDADDR: true, ResultADDRTYPE: true},
		&expr.Cmp{Op: expr.CmpOpNeq, Register: register, Data: binary.NativeEndian.AppendUint32(nil, unix.RTN_LOCAL)},
	}
}

func fromUser(uid uint32) match {
	return metaIs(expr.MetaKeySKUID, binary.NativeEndian.AppendUint32(nil, uid))
}

func toPorts(ports mesh.PortRange) match {
	return append(isTCP(),
		&expr.Payload{DestRegister: register, Base: expr.PayloadBaseTransportHeader, Offset: tcpDestinationOffset, Len: 2},
		&expr.Range{Op: expr.CmpOpEq, Register: register, FromData: portBytes(ports.First), ToData: portBytes(ports.Last)},
	)
}

func toNetwork(network netip.Prefix) match {
	family, offset := byte(unix.NFPROTO_IPV6), uint32(ipv6DestinationOffset)
	if network.Addr().Is4() {
		family, offset = unix.NFPROTO_IPV4, ipv4DestinationOffset
	}
	mask := net.CIDRMask(network.Bits(), network.Addr().BitLen())
	return append(metaIs(expr.MetaKeyNFPROTO, []byte{family}),
		fieldIs(expr.PayloadBaseNetworkHeader, offset, mask, network.Masked().Addr().AsSlice())...)
}

func opensConnection() match {
	return append(isTCP(),
		fieldIs(expr.PayloadBaseTransportHeader, tcpFlagsOffset, []byte{tcpSYN | tcpACK}, []byte{tcpSYN})...)
}

func isTCP() match {
	return metaIs(expr.MetaKeyL4PROTO, []byte{unix.IPPROTO_TCP})
}

func metaIs(key expr.MetaKey, want []byte) match {
	return match{
		&expr.Meta{Key: key, Register: register},
		&expr.Cmp{Op: expr.CmpOpEq, Register: register, Data: want},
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
