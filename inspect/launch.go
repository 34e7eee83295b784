package inspect

// Singleton describes a process that a launcher started as one of several, and whose MPI made it
// rank 0 of a world of 1. The ranks in its requests and communicators are those of that world.
type Singleton struct {
	Family   string // "Open MPI" or "MPICH", by the library's symbols; empty if it is neither
	Launcher string // "Open MPI", "Hydra" or "Slurm", by the variables that it set; empty if it is none
	// Inferred is set if the world's size could not be read, and follows from the library's having
	// no way to talk to the launcher.
	Inferred bool
	// OwnLauncher is the path of the launcher that was installed with the library, if one was found.
	OwnLauncher string
	Plugin      string // the value of srun's --mpi that fits the library, if that is known
}

// Tracer is the process that has a rank stopped with ptrace, such as a debugger.
type Tracer struct {
	Name string
	PID  int
}
