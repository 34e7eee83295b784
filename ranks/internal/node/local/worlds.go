package local

import (
	"slices"

	"mpistuck/inspect"
)

// enterWorld renumbers a reading from its own MPI_COMM_WORLD to the job, which has several. All that it
// changes was made for this reading.
func (r *reading) enterWorld(world inspect.World) {
	if r.World = world; world.First == 0 {
		return
	}
	rank := func(peer *int) {
		if *peer >= 0 {
			*peer += world.First
		}
	}
	set := func(ranks *inspect.RankSet) {
		*ranks = slices.Clone(*ranks)
		for i := range *ranks {
			rank(&(*ranks)[i].First)
			rank(&(*ranks)[i].Last)
		}
	}
	comm := func(id *inspect.CommID) { // two worlds of one size give their communicators the same ids
		if *id != 0 {
			*id += inspect.CommID(world.First) << 40
		}
	}
	request := func(q *inspect.Request) { rank(&q.Peer); comm(&q.Comm) }
	comms := map[inspect.CommID]inspect.Comm{}
	for id, c := range r.comms {
		comm(&id)
		set(&c.Members)
		set(&c.Side)
		comms[id] = c
	}
	r.comms = comms
	if m := r.MPI; m != nil {
		for i := range m.Requests {
			request(&m.Requests[i])
		}
		for i := range m.Ledger {
			rank(&m.Ledger[i].Peer)
			comm(&m.Ledger[i].Comm)
		}
		slices.SortFunc(m.Ledger, inspect.Channel.Compare)
		for i := range m.Comms {
			comm(&m.Comms[i].ID)
			for j := range m.Comms[i].Recent {
				rank(&m.Comms[i].Recent[j].Root)
			}
		}
	}
	if p := r.Process; p != nil {
		for i := range p.Unexpected {
			rank(&p.Unexpected[i].From)
			comm(&p.Unexpected[i].Comm)
		}
		for i := range p.Calls {
			p.Calls[i].Awaits = slices.Clone(p.Calls[i].Awaits) // but a poll's is remembered
			for j := range p.Calls[i].Awaits {
				request(&p.Calls[i].Awaits[j].Request)
				set(&p.Calls[i].Awaits[j].Partners)
			}
		}
	}
}
