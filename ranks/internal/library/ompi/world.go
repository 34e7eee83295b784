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
