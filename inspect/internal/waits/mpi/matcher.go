package mpi

import (
	"slices"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

// Matcher holds the requests of all ranks against each other. A rank without the probe has the same
// requests with fewer fields known: no ordinals, and only those that its threads wait for.
type Matcher struct {
	job         *waits.Job
	seen        map[int][]inspect.Request // of the ranks without the probe
	details     map[*inspect.Request]*inspect.Awaited
	sent        map[int][]sentTo          // by receiver
	awaited     map[int][]inspect.Request // by sender, the unexpected messages that hold up their sends
	inboxes     []*Inbox                  // by receiver
	collectives map[collectiveKey]*Collective
	sets        map[setKey]*waitgraph.Party
	forgetful   map[commParty]string // the answers of anyForgotten
	labels      map[labelKey]string
	recent      [32]label
	pending     map[int]map[requestKey]bool
	otherTags   map[sendKey][]uint64
}

// sentTo is a sender's tallies, or without the probe one send that it waits in.
type sentTo struct {
	from    int
	channel *inspect.Channel
	send    *inspect.Request
}

// NewMatcher gathers what the ranks have sent and entered.
func NewMatcher(j *waits.Job) *Matcher {
	m := &Matcher{
		job: j, seen: map[int][]inspect.Request{}, details: map[*inspect.Request]*inspect.Awaited{}, sent: map[int][]sentTo{},
		inboxes: make([]*Inbox, j.Size()), collectives: map[collectiveKey]*Collective{}, sets: map[setKey]*waitgraph.Party{},
		forgetful: map[commParty]string{}, labels: map[labelKey]string{}, pending: map[int]map[requestKey]bool{}, otherTags: map[sendKey][]uint64{},
	}
	for r := range j.Seen() {
		for i := 0; r.HasLedger() && i < len(r.MPI.Ledger); i++ {
			if channel := &r.MPI.Ledger[i]; len(channel.Sent) > 0 {
				m.sent[channel.Peer] = append(m.sent[channel.Peer], sentTo{from: r.Number, channel: channel})
			}
		}
		if r.Process != nil && r.Singleton == nil {
			m.gatherSeen(r)
		}
	}
	m.gatherUncounted()
	return m
}

func (m *Matcher) gatherSeen(r *waits.Rank) {
	var requests []inspect.Request
	var details []*inspect.Awaited
	for _, seen := range r.Process.Calls {
		if t := r.Thread(seen.TID); t != nil {
			call, _ := r.CallOf(t)
			for i := 0; call != nil && i < len(seen.Awaits); i++ {
				if q, known := m.addressed(r, seen.Awaits[i].Request, seen.Awaits); known {
					q.Waiter = seen.TID
					requests, details = append(requests, q), append(details, &seen.Awaits[i])
				} else if call.Waits != inspect.WaitsForAll { // that one may be what ends the wait
					requests = slices.DeleteFunc(requests, func(q inspect.Request) bool { return q.Waiter == seen.TID })
					details = details[:len(requests)]
					break
				}
			}
		}
	}
	for i := range requests {
		q := &requests[i]
		if m.seen[r.Number], m.details[q] = requests, details[i]; q.Op == inspect.Send {
			m.sent[q.Peer] = append(m.sent[q.Peer], sentTo{from: r.Number, send: q})
		}
	}
}

// addressed gives a send whose envelope only its receiver knows that of the message which awaits a receive
// there. Where the rank has more of those than it waits for, nothing says which.
func (m *Matcher) addressed(r *waits.Rank, q inspect.Request, awaits []inspect.Awaited) (inspect.Request, bool) {
	if q.Peer != inspect.OutsideRank || m.job.Comms[q.Comm].Foreign {
		return q, true
	}
	if m.awaited == nil {
		m.awaited = map[int][]inspect.Request{}
		for to := range m.job.Seen() {
			for i := 0; to.Process != nil && i < len(to.Process.Unexpected); i++ {
				if u := to.Process.Unexpected[i]; u.Awaited {
					m.awaited[u.From] = append(m.awaited[u.From], inspect.Request{Comm: u.Comm, Peer: to.Number, Tag: u.Tag})
				}
			}
		}
	}
	fits := func(other inspect.Request) bool { return q.Comm == 0 || q.Comm == other.Comm }
	spare := 0
	for _, other := range m.awaited[r.Number] {
		if fits(other) {
			spare++
		}
	}
	for i := 0; spare > 0 && i < len(awaits); i++ {
		if a := awaits[i]; a.Op == inspect.Send && a.Peer == inspect.OutsideRank && a.Comm == q.Comm {
			spare--
		}
	}
	at := slices.IndexFunc(m.awaited[r.Number], fits)
	if q.Op != inspect.Send || at < 0 || spare > 0 {
		return q, false
	}
	q.Comm, q.Peer, q.Tag = m.awaited[r.Number][at].Comm, m.awaited[r.Number][at].Peer, m.awaited[r.Number][at].Tag
	m.awaited[r.Number] = slices.Delete(m.awaited[r.Number], at, at+1)
	return q, true
}

func (m *Matcher) requests(r *waits.Rank) []inspect.Request {
	if r.HasLedger() {
		return r.MPI.Requests
	}
	return m.seen[r.Number]
}

func (m *Matcher) hasRequest(rank int, holds func(inspect.Request) bool) bool {
	return slices.ContainsFunc(m.requests(m.job.At(rank)), holds)
}

type setKey struct {
	what string
	comm inspect.CommID
}

// set returns the party with that key, which all its waiters share.
func (m *Matcher) set(key setKey, any bool, ranks func() inspect.RankSet) *waitgraph.Party {
	if m.sets[key] == nil {
		m.sets[key] = &waitgraph.Party{Ranks: m.job.Within(ranks()), Any: any}
	}
	return m.sets[key]
}

func (m *Matcher) anyMember(comm inspect.CommID) *waitgraph.Party {
	return m.set(setKey{"any member", comm}, true, func() inspect.RankSet { return m.job.Comms[comm].Members })
}

// likelyPeers is whom a wait with an unknown peer is taken to be for. Ranks that have gone on to a
// collective or to MPI_Finalize are most often only bystanders.
func (m *Matcher) likelyPeers() *waitgraph.Party {
	return m.set(setKey{what: "likely peers"}, true, func() inspect.RankSet {
		peers := m.job.Everyone().Without(m.job.Select(func(r *waits.Rank) bool {
			seen := m.seen[r.Number]
			return r.Phase == inspect.Finalizing || len(seen) > 0 && !slices.ContainsFunc(seen, func(q inspect.Request) bool { return q.Op != inspect.Collective })
		}))
		if peers.Len() < 2 {
			return m.job.Everyone()
		}
		return peers
	})
}

// needOfInit is soft: the common MPIs synchronise in MPI_Init, but none has to.
func (m *Matcher) needOfInit() Need {
	late := m.set(setKey{what: "not in MPI_Init"}, false, func() inspect.RankSet {
		return m.job.Select(func(r *waits.Rank) bool { return !r.Observed() || r.Dead() || r.Phase == inspect.NotStarted }).Union(m.job.Unseen())
	})
	if len(late.Ranks) > 0 {
		return Need{State: Soft, On: late}
	}
	return Need{State: Matched, On: m.set(setKey{what: "in MPI_Init"}, false, func() inspect.RankSet {
		return m.job.Select(func(r *waits.Rank) bool { return r.Phase == inspect.Initializing })
	})}
}

func (m *Matcher) needOfFinalize() Need {
	return Need{State: Soft, On: m.set(setKey{what: "unfinished"}, false, func() inspect.RankSet {
		return m.job.Select(func(r *waits.Rank) bool { return !r.Finished() || r.Phase == inspect.Initialized }).Union(m.job.Unseen())
	})}
}

func (m *Matcher) needOf(r *waits.Rank, index int) Need {
	request := &m.requests(r)[index]
	comm, known := m.job.Comms[request.Comm]
	switch {
	case request.Op == inspect.Collective && !r.HasLedger():
		return m.needOfUncounted(request)
	case request.Op == inspect.Transfer:
		return Need{State: Matched, On: m.job.One(inspect.NoRank)}
	case request.Cancelled && request.Op == inspect.Recv, request.Peer == inspect.NoRank && request.Op != inspect.Collective:
		return Need{State: Done}
	case !known || comm.Foreign || request.Peer == inspect.OutsideRank:
		return Need{State: Opaque}
	case request.Op == inspect.Send:
		return m.needOfSend(r, request)
	case request.Cancelled:
		return Need{State: Opaque}
	case request.Op == inspect.WindowAccess:
		return Need{State: Matched, On: m.job.One(request.Peer)}
	case request.Op == inspect.Collective:
		return m.needOfCollective(r, request)
	case request.Op == inspect.WindowLock:
		return m.needOfLock(r, request)
	}
	return m.needOfReceive(r, index)
}
