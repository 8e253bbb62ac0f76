package main

import (
	"encoding/binary"
	"errors"
	"os"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"

	"github.com/weirmesh/weir/e2e/testapp/wire"
)

// dropPackets makes the traffic port a black hole, for open connections too, or
// restores it. It needs NET_ADMIN.
func dropPackets(drop bool) error {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return errors.New("this changes the firewall, so it runs only in a pod")
	}
	rules, err := nftables.New()
	if err != nil {
		return err
	}
	table := &nftables.Table{Family: nftables.TableFamilyINet, Name: "testapp"}
	if !drop {
		rules.DelTable(table)
		return rules.Flush()
	}
	chain := rules.AddChain(&nftables.Chain{
		Table: rules.AddTable(table), Name: "input",
		Type: nftables.ChainTypeFilter, Hooknum: nftables.ChainHookInput, Priority: nftables.ChainPriorityFilter,
	})
	rules.AddRule(&nftables.Rule{Table: table, Chain: chain, Exprs: []expr.Any{
		&expr.Meta{Key: expr.MetaKeyL4PROTO, Register: 1},
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: []byte{unix.IPPROTO_TCP}},
		&expr.Payload{Base: expr.PayloadBaseTransportHeader, Offset: 2, Len: 2, DestRegister: 1}, // the destination port
		&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: binary.BigEndian.AppendUint16(nil, wire.TrafficPort)},
		&expr.Verdict{Kind: expr.VerdictDrop},
	}})
	return rules.Flush()
}
