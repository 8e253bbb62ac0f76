package netpoll

// deadlines holds the time limits that few connections ever have, so that the rest
// pay one pointer for them all.
type deadlines struct {
	linger  lingering
	stall   stall
	silence silence
}

func (c *Conn) needDeadlines() *deadlines {
	if c.deadlines == nil {
		c.deadlines = new(deadlines)
	}
	return c.deadlines
}

// stop unsets the timers, which a loop must do before it lets go of their connection.
func (d *deadlines) stop() {
	if d == nil {
		return
	}
	for _, t := range [...]*Timer{d.linger.timer, d.stall.timer} {
		if t != nil {
			t.Stop()
		}
	}
}

// resumeOn gives stopped timers to another loop. The next flush sets that of lingering.
func (d *deadlines) resumeOn(l *Loop) {
	if d == nil {
		return
	}
	if t := d.linger.timer; t != nil {
		t.loop = l
	}
	if t := d.stall.timer; t != nil {
		t.loop = l
		if d.stall.running {
			d.stall.schedule(l.now)
		}
	}
}
