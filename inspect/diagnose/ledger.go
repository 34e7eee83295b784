package diagnose

import (
	"math"
	"slices"

	"mpistuck/inspect"
)

// envelope is what a receive matches a message by.
type envelope struct {
	comm inspect.CommID
	from int
	tag  int
}

func patternOf(r *inspect.Request) envelope { return envelope{r.Comm, r.Peer, r.Tag} }

func (p envelope) wild() bool { return p.from == inspect.AnyRank || p.tag == inspect.AnyTag }

func (p envelope) fits(m envelope) bool {
	return p.comm == m.comm && (p.from == inspect.AnyRank || p.from == m.from) && (p.tag == inspect.AnyTag || p.tag == m.tag)
}

// unreadTag stands for the tags of a bucket that could not be told apart.
const unreadTag = -2

// backlog is the messages with one envelope that were sent and have not been received.
type backlog struct {
	envelope
	bucket int
	count  int
	site   inspect.Frame
	takers int // the pending receives that may have taken one
	left   int // at most how many no pending receive has taken
}

// ledger finds the backlogs of a rank, from the tallies of all that sent to it.
type ledger struct {
	senders map[int][]sentTo
	inboxes map[int]*inbox
	// forgetful remembers the answers of anyForgotten.
	forgetful map[commTarget]string
}

type sentTo struct {
	from    int
	channel *inspect.Channel
}

func (a *analysis) backlogs(receiver int) []backlog {
	if a.ledger.senders == nil {
		a.ledger.senders = map[int][]sentTo{}
		for rank := range a.ranks {
			for i := 0; a.ranks[rank].observed() && i < len(a.ranks[rank].MPI.Ledger); i++ {
				if channel := &a.ranks[rank].MPI.Ledger[i]; len(channel.Sent) > 0 {
					a.ledger.senders[channel.Peer] = append(a.ledger.senders[channel.Peer], sentTo{rank, channel})
				}
			}
		}
	}
	var found []backlog
	for _, sender := range a.ledger.senders[receiver] {
		if a.commState(receiver, sender.channel.Comm) == nil {
			continue // it has not made the communicator yet, or freed it long ago
		}
		received := a.channel(receiver, sender.channel.Comm, sender.from).Received
		for _, sent := range sender.channel.Sent {
			for _, tags := range unreceived(sent, tallyOf(received, sent.Bucket)) {
				found = append(found, backlog{
					envelope: envelope{sender.channel.Comm, sender.from, tags.tag},
					bucket:   sent.Bucket, count: tags.count, left: tags.count, site: sent.Site,
				})
			}
		}
	}
	return found
}

func (a *analysis) channel(rank int, comm inspect.CommID, peer int) inspect.Channel {
	if r := a.at(rank); r.observed() {
		if i, found := slices.BinarySearchFunc(r.MPI.Ledger, inspect.Channel{Comm: comm, Peer: peer}, inspect.Channel.Compare); found {
			return r.MPI.Ledger[i]
		}
	}
	return inspect.Channel{}
}

func tallyOf(tallies []inspect.Tally, bucket int) inspect.Tally {
	for _, tally := range tallies {
		if tally.Bucket == bucket {
			return tally
		}
	}
	return inspect.Tally{}
}

// isRoutine reports whether the receiver has had that very tag from the sender before.
func (a *analysis) isRoutine(receiver int, e envelope) bool {
	had := tallyOf(a.channel(receiver, e.comm, e.from).Received, inspect.TagBucket(e.tag))
	return had.Count > 0 && had.Sum == had.Count*uint64(e.tag)
}

type tagCount struct{ tag, count int }

// unreceived recovers the tags of the messages by which two tallies differ. Their count, sum and sum
// of squares settle any number of equal tags, or any two.
func unreceived(sent, received inspect.Tally) []tagCount {
	count, sum, squares := sent.Count-received.Count, sent.Sum-received.Sum, sent.Squares-received.Squares
	inBucket := func(tag uint64) bool { return tag <= math.MaxInt32 && inspect.TagBucket(int(tag)) == sent.Bucket }
	switch {
	case count == 0 && sum == 0 && squares == 0:
		return nil
	case count == 0 || count > math.MaxInt32: // the receiver is ahead: it was read later, or freed a request
		return []tagCount{{unreadTag, 0}}
	}
	if tag := sum / count; tag*count == sum && tag*tag*count == squares && inBucket(tag) {
		return []tagCount{{int(tag), int(count)}}
	}
	if count == 2 {
		gap := uint64(math.Round(math.Sqrt(float64(2*squares - sum*sum))))
		if low, high := (sum-gap)/2, (sum+gap)/2; low+high == sum && low*low+high*high == squares && inBucket(low) && inBucket(high) {
			return []tagCount{{int(low), 1}, {int(high), 1}}
		}
	}
	return []tagCount{{unreadTag, int(count)}}
}
