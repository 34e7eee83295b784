package mpi

import (
	"math"
	"slices"

	"mpistuck/inspect"
)

// Envelope is what a receive matches a message by.
type Envelope struct {
	Comm inspect.CommID
	From int
	Tag  int
}

// PatternOf returns what a receive asks for, which may have wildcards.
func PatternOf(r *inspect.Request) Envelope { return Envelope{r.Comm, r.Peer, r.Tag} }

func (p Envelope) wild() bool { return p.From == inspect.AnyRank || p.Tag == inspect.AnyTag }

func (p Envelope) fits(m Envelope) bool {
	return p.Comm == m.Comm && (p.From == inspect.AnyRank || p.From == m.From) && (p.Tag == inspect.AnyTag || p.Tag == m.Tag)
}

// UnreadTag stands for the tags of a bucket that could not be told apart.
const UnreadTag = -2

// Backlog is the messages with one envelope that were sent and have not been received.
type Backlog struct {
	Envelope
	Count  int
	Site   inspect.Frame
	Stack  inspect.StackID
	Takers int // the pending receives that may have taken one

	bucket int
	left   int // at most how many no pending receive has taken
}

// countedBacklogs goes by the tallies of all that sent to a rank.
func (m *Matcher) countedBacklogs(receiver int) (found []Backlog) {
	for _, sender := range m.sent[receiver] {
		if sender.channel == nil || m.job.At(receiver).CommState(sender.channel.Comm) == nil {
			continue // it has not made the communicator yet, or freed it long ago
		}
		received := m.Channel(receiver, sender.channel.Comm, sender.from).Received
		for _, sent := range sender.channel.Sent {
			for _, tags := range unreceived(sent, tallyOf(received, sent.Bucket)) {
				send := lastSend(sent, tags)
				found = append(found, Backlog{
					Envelope: Envelope{sender.channel.Comm, sender.from, tags.tag},
					bucket:   sent.Bucket, Count: tags.count, left: tags.count, Site: send.Site, Stack: send.Stack,
				})
			}
		}
	}
	return found
}

// lastSend finds where some of a tally's messages were sent. It names no line rather than another
// message's. Messages with one tag arrive in order, so the last send of a tag is among the unreceived.
func lastSend(sent inspect.Tally, of tagCount) inspect.TalliedSend {
	oneSite := sent.Earlier == inspect.TalliedSend{}
	switch {
	case oneSite || of.tag == sent.Tag || uint64(of.count) == sent.Count:
		return inspect.TalliedSend{Site: sent.Site, Stack: sent.Stack}
	case of.tag == sent.Earlier.Tag:
		return sent.Earlier
	}
	return inspect.TalliedSend{}
}

// Channel returns a rank's half of the ledger for one peer, which is empty if it has none.
func (m *Matcher) Channel(rank int, comm inspect.CommID, peer int) inspect.Channel {
	if r := m.job.At(rank); r.HasLedger() {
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

// IsRoutine reports whether the receiver has had that very tag from the sender before.
func (m *Matcher) IsRoutine(receiver int, e Envelope) bool {
	had := tallyOf(m.Channel(receiver, e.Comm, e.From).Received, inspect.TagBucket(e.Tag))
	return had.Count > 0 && had.Sum == had.Count*uint64(e.Tag)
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
		return []tagCount{{UnreadTag, 0}}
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
	return []tagCount{{UnreadTag, int(count)}}
}
