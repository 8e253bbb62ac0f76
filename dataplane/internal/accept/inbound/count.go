package inbound

import (
	"github.com/weirmesh/weir/dataplane/internal/edge"
	"github.com/weirmesh/weir/dataplane/internal/fault"
	"github.com/weirmesh/weir/dataplane/internal/message"
	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// This file counts what becomes of a caller's connection. Its requests are counted from their records.

// count follows once it is known who the caller is.
func (c *caller) count() {
	c.peer.Edge = c.newEdgeConn()
	if c.peer.Refusal == fault.None {
		c.admit()
		return
	}
	c.peer.Edge.Refuse(c.peer.Refusal, c.worker.Loop.Now())
	c.logRefusal()
}

func (c *caller) newEdgeConn() *edge.Conn {
	from := edge.Caller{Account: c.peer.Account, Workload: c.peer.Workload, Address: c.peer.Source}
	edgeConn := c.worker.Observer.Edges.Accept(from, c.peer.Destination.Address.Port(), c.worker.Loop.Now())
	c.namePolicies(edgeConn)
	return edgeConn
}

// namePolicies follows each change of the caller's rule. edgeConn may be nil.
func (c *caller) namePolicies(edgeConn *edge.Conn) {
	if edgeConn != nil && c.rule != nil {
		edgeConn.AccessPolicies, edgeConn.RatePolicies = c.rule.AccessPolicies, c.rule.ratePolicies()
	}
}

// admit follows each rule that lets the caller in, which the first need not have done.
func (c *caller) admit() {
	if edgeConn := c.peer.Edge; !edgeConn.Admitted() {
		edgeConn.Admit(c.worker.Loop.Now())
		if c.peer.Account != nil {
			c.traffic().Counts[stats.Secured]++
		} else {
			c.traffic().Counts[stats.PlaintextCallers]++
		}
	}
	c.audit()
}

// audit counts an admitted caller whose whole connection the audit list would refuse.
func (c *caller) audit() {
	wouldRefuse, now := c.rule.Audits(c.account(), c.peer.Source) || c.auditGrant != nil && c.protocol == speaksOther, c.worker.Loop.Now()
	c.peer.Edge.SetWouldRefuse(wouldRefuse, now)
	if wouldRefuse && !c.audited {
		c.audited = true
		c.traffic().Counts[stats.Audited]++
		c.peer.Edge.Audit(now)
		c.log("Caller let in by audit mode")
	}
}

// cutOff counts the refusal of a caller that had been let in, and whose connection is about to be broken.
func (c *caller) cutOff(cause fault.Cause) {
	c.peer.Edge.Refuse(cause, c.worker.Loop.Now())
	c.peer.CutOff, c.reported = cause, true
	c.traffic().Errors[cause]++
}

// showCutOff follows the records of whatever the connection had open. If there were none, it gets one of its own.
func (c *caller) showCutOff() {
	if !c.peer.CutOffShown {
		c.worker.Observer.Refused(c.peer, c.backend(), c.peer.Edge.Protocol(), fault.Fault{Cause: c.peer.CutOff})
	}
}

// reportRefusal does for a refusal that no exchange gets what the record of one would.
func (c *caller) reportRefusal(protocol message.Protocol, f fault.Fault) {
	c.reported = true
	c.traffic().Errors[f.Cause]++
	c.worker.Observer.Refused(c.peer, c.backend(), protocol, f)
}

func (c *caller) closed() {
	c.node.Remove()
	edgeConn := c.peer.Edge
	if edgeConn == nil {
		return
	}
	edgeConn.End(c.worker.Loop.Now())
	if c.peer.CutOff != fault.None {
		c.worker.Loop.Post(c.showCutOff)
	} else if cause := edgeConn.PendingRefusal(); cause != fault.None && !c.reported { // it has left without a request
		c.reportRefusal(edgeConn.Protocol(), fault.Fault{Cause: cause})
	}
}
