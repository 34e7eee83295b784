package ompi

import (
	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/space"
)

// Initialized reports whether MPI_Init has done its work. It needs none of the library's types.
func Initialized(library space.Library, memory Memory) bool {
	r := reader{memory: memory}
	state := r.number(library.Variable("ompi_mpi_state"), 4)
	return state < uint64(len(phases)) && phases[state] != inspect.NotStarted && phases[state] != inspect.Initializing
}

// WorldSize is the size of the library's own MPI_COMM_WORLD, or 0 if that is not known.
func (r *Rank) WorldSize() int {
	if r.Phase != inspect.Initialized || len(r.table) == 0 {
		return 0
	}
	return max(r.groupSize(r.table[0], "ompi_communicator_t.c_local_group"), 0)
}
