package ompi

import (
	"fmt"
	"hash/fnv"

	"mpistuck/inspect"
)

// Communicator is one of a rank's communicators.
type Communicator struct {
	ID inspect.CommID
	inspect.Comm
	peers []int // by their rank in it; nil for MPI_COMM_WORLD
}

// WorldID is the id of MPI_COMM_WORLD on ranks without the probe.
const WorldID inspect.CommID = 1

// World returns MPI_COMM_WORLD, of any MPI.
func World(size int) *Communicator {
	return &Communicator{ID: WorldID, Comm: inspect.Comm{
		Kind: inspect.Intracomm, Name: "MPI_COMM_WORLD", Origin: "MPI_Init", Members: inspect.RankSet{{First: 0, Last: size - 1}},
	}}
}

// WorldRank translates a rank in the communicator, or in the far side of an intercommunicator.
func (c *Communicator) WorldRank(rank int) int {
	switch {
	case c.ID == WorldID && c.Members.Contains(rank):
		return rank
	case rank >= 0 && rank < len(c.peers):
		return c.peers[rank]
	}
	return inspect.OutsideRank
}

// Communicator returns the one that a C handle points to, or nil.
func (r *Rank) Communicator(handle uint64) *Communicator {
	found, listed := r.comms[handle]
	if listed && found == nil {
		found = r.readComm(handle)
		r.comms[handle] = found
	}
	return found
}

// FortranCommunicator returns the one with that Fortran handle, or nil.
func (r *Rank) FortranCommunicator(handle int) *Communicator {
	for _, address := range r.table {
		if r.int(address, "ompi_communicator_t.c_f_to_c_index") == handle {
			return r.Communicator(address)
		}
	}
	return nil
}

func (r *Rank) readTable(table uint64) {
	slots := r.get(table, "opal_pointer_array_t.addr")
	for i := 0; i < r.int(table, "opal_pointer_array_t.size") && r.step(); i++ {
		address := r.word(slots + uint64(i)*pointerSize)
		// MPI_COMM_SELF and MPI_COMM_NULL come after MPI_COMM_WORLD.
		if _, listed := r.comms[address]; address != 0 && !listed && r.classOf(address).name == "ompi_communicator_t" {
			r.table, r.comms[address] = append(r.table, address), nil
		}
	}
}

func (r *Rank) groupSize(comm uint64, group string) int {
	return r.int(r.get(comm, group), "ompi_group_t.grp_proc_count")
}

func (r *Rank) readComm(address uint64) *Communicator {
	const local, remote = "ompi_communicator_t.c_local_group", "ompi_communicator_t.c_remote_group"
	if address == r.table[0] {
		return World(max(r.groupSize(address, local), 1))
	}
	c := &Communicator{Comm: inspect.Comm{Kind: inspect.Intracomm, Name: r.commName(address), Origin: "an unseen call"}}
	c.peers = r.worldRanks(r.get(address, remote))
	c.Members = inspect.NewRankSet(c.peers...)
	if r.get(address, local) != r.get(address, remote) {
		near, far := inspect.NewRankSet(r.worldRanks(r.get(address, local))...), c.Members
		if c.Kind, c.Members, c.Side = inspect.Intercomm, near.Union(far), far; len(near) > 0 && near[0].First == c.Members[0].First {
			c.Side = near
		}
	}
	if c.Foreign = len(c.peers) == 0 || c.Members.Contains(inspect.OutsideRank); c.Foreign {
		c.Members = c.Members.Without(inspect.NewRankSet(inspect.OutsideRank))
	}
	// The parts of one split share a context id.
	context := make([]byte, r.Members["ompi_communicator_t.c_contextid"].Size)
	r.memory.Read(r.at(address, "ompi_communicator_t.c_contextid"), context)
	id := fnv.New64a()
	_, _ = fmt.Fprintf(id, "%x %v", context, c.Members)
	c.ID = inspect.CommID(id.Sum64() | 2)
	return c
}

// commName is an array in Open MPI 4, and a pointer in 5.
func (r *Rank) commName(comm uint64) string {
	const name, longest = "ompi_communicator_t.c_name", 64
	if r.Members[name].Size == pointerSize {
		return r.memory.Text(r.get(comm, name), longest)
	}
	return r.memory.Text(r.at(comm, name), longest)
}

func (r *Rank) worldRanks(group uint64) []int {
	world := r.get(r.get(r.table[0], "ompi_communicator_t.c_local_group"), "ompi_group_t.grp_proc_pointers")
	ownJob, _ := r.procName(r.word(world))
	procs := r.get(group, "ompi_group_t.grp_proc_pointers") // a sparse group has none
	var ranks []int
	for i := 0; procs != 0 && i < r.int(group, "ompi_group_t.grp_proc_count") && r.step(); i++ {
		job, rank := r.procName(r.word(procs + uint64(i)*pointerSize))
		if job != ownJob || rank < 0 {
			rank = inspect.OutsideRank
		}
		ranks = append(ranks, rank)
	}
	return ranks
}

// procName also undoes ompi_proc_name_to_sentinel, which packs the name of a peer that has not been
// talked to into the pointer itself.
func (r *reader) procName(proc uint64) (job uint64, rank int) {
	if proc&1 != 0 {
		return proc&0xffff0000 | proc>>1&0x7fff, int(int32(proc >> 32))
	}
	return r.get(proc, "opal_proc_t.proc_name.jobid"), r.int(proc, "opal_proc_t.proc_name.vpid")
}
