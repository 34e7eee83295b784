package mpi

import (
	"cmp"
	"fmt"
	"strings"

	"mpistuck/inspect"
	"mpistuck/internal/words"
)

// labelKey is all that a label depends on. Making the words once for each saves most of the time.
type labelKey struct {
	position   *inspect.Position
	call, from string
	site       inspect.Frame
	comm       inspect.CommID
	ordinal    uint64
	tag, peer  int
	state      State
	cancelled  bool
}

type label struct {
	key  labelKey
	text string
}

// Label names the call and its place, with what one of its needs is for.
func (c *Call) Label(shown int) string {
	n := c.Shown[shown]
	key := labelKey{position: c.Rank.Place(c.Thread), call: c.call.Name, state: n.State}
	if q := n.Request; q != nil {
		key.from, key.site, key.comm, key.tag, key.cancelled = q.Call, q.Site, q.Comm, q.Tag, q.Cancelled
		switch q.Op {
		case inspect.Collective:
			key.ordinal = q.Ordinal
		case inspect.WindowLock:
			key.peer = q.Peer
		}
	}
	// The need at this index of the rank before is most often alike, and to compare is quicker than to hash.
	recent := &c.recent[shown%len(c.recent)]
	if recent.key != key {
		if recent.key, recent.text = key, c.labels[key]; recent.text == "" {
			recent.text = c.newLabel(key, n)
			c.labels[key] = recent.text
		}
	}
	return recent.text
}

func (c *Call) newLabel(key labelKey, n Need) (text string) {
	if text = cmp.Or(key.position.Call, key.call); n.Request != nil {
		text += " (" + c.purpose(n) + ")"
	}
	if key.position.API != "" {
		text += " under " + key.position.API
	}
	if text += words.At(key.position.Site); n.State == Opaque {
		text += ", not modelled"
	}
	return text
}

// purpose says what a need is for, as "tag 7 on MPI_COMM_WORLD".
func (c *Call) purpose(n Need) (text string) {
	q, comm := n.Request, c.job.CommName(n.Request.Comm)
	switch q.Op {
	case inspect.Collective:
		if text = "on " + comm; q.Ordinal > 0 { // only the probe counts them
			text = fmt.Sprintf("collective %d %s", q.Ordinal, text)
		}
	case inspect.Send, inspect.Recv, inspect.Probe:
		if text = "tag " + inspect.TagName(q.Tag); q.Tag == inspect.AnyTag {
			text = "any tag"
		}
		if q.Several {
			text = "several messages in turn"
		}
		if comm != "MPI_COMM_WORLD" {
			text += " on " + comm
		}
	case inspect.WindowLock:
		if text = "the lock on rank " + inspect.PeerName(q.Peer); q.Peer == inspect.AnyRank {
			text = "the lock on every rank"
		}
		text += " of " + comm
	case inspect.WindowAccess:
		text = "on " + comm
	case inspect.Transfer:
		text = "a matched message"
	default:
		text = "an epoch on " + comm
	}
	if q.Call != c.call.Name && q.Op != inspect.WindowLock {
		made := q.Call
		if strings.Contains(made, "_init") && q.Site.Line > 0 { // a persistent request has the line of its start
			made += " started"
		}
		text = made + words.At(q.Site) + ", " + text
	}
	if q.Cancelled {
		text += ", cancelled in vain"
	}
	if n.State == Matched && q.Op != inspect.Transfer && q.Op != inspect.WindowAccess && q.Op != inspect.WindowLock {
		text += ", matched"
	}
	return text
}
