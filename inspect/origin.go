package inspect

import (
	"path"
	"slices"
	"strings"
)

// Origin says whose code a frame is.
type Origin int

// The origins.
const (
	ProgramCode   Origin = iota // the program and any library that is not known to be one of the others
	MPICode                     // an MPI library or its bindings
	TransportCode               // what MPI is built on: UCX, libfabric, verbs, PMIx
	SystemCode                  // libc, the loader, language runtimes and their thread pools
	ProbeCode
)

var libraryOrigins = map[string]Origin{}

func init() {
	for origin, names := range map[Origin]string{
		MPICode: `mpi mpi_mpifh mpi_usempif08 mpi_usempi_ignore_tkr mpi_usempi mpi_cxx mpi_abi mpich mpichfort
			mpichcxx mpifort mpicxx mpi_gnu mpi_cray mpi_intel mpi_ibm open_mpi open-pal open-rte MPI`,
		TransportCode: `pmix pmi pmi2 event event_core event_pthreads ucp uct ucs ucm ucc hcoll fabric psm2
			psm_infinipath ibverbs rdmacm mlx4 mlx5 efa rxe siw hwloc nl`,
		SystemCode: `c pthread dl rt m ld vdso gcc_s stdc++ c++ gfortran ifcore ifcoremt nvf gomp omp iomp5 nvomp craymp tbb openblas openblasp
			scipy_openblas64_ cuda cudart nccl rccl amdhip64 hsa ze_loader asan tsan`,
		ProbeCode: `mpistuck`,
	} {
		for name := range strings.FieldsSeq(names) {
			libraryOrigins[name] = origin
		}
	}
}

// Origin tells whose code the frame is, by what its library exports or else by that library's name.
func (f Frame) Origin() Origin {
	if f.InMPI {
		return MPICode
	}
	file := path.Base(f.Library)
	if !strings.Contains(file, ".so") && file != "[vdso]" {
		return ProgramCode
	}
	name, _, _ := strings.Cut(strings.TrimPrefix(strings.Trim(file, "[]"), "lib"), ".")
	if origin, known := libraryOrigins[name]; known {
		return origin
	}
	name, _, _ = strings.Cut(name, "-")
	switch {
	case strings.HasPrefix(name, "mca_"):
		return MPICode
	case strings.HasPrefix(name, "uct_"), strings.HasPrefix(name, "pmix_"), strings.HasSuffix(file, "-fi.so"):
		return TransportCode
	}
	return libraryOrigins[name]
}

// MPICall returns the outermost MPI call on the stack, and the program's frame that made it: the
// user's own, if that has a line. Outside MPI the name is empty, and the frame is the program's innermost.
// Where MPI has called back into the program, only the callback counts.
func (s Stack) MPICall() (name string, site Frame) {
	name, from := s.outermostCall()
	if callback := s.callback(from); callback >= 0 {
		return Stack{Frames: s.Frames[:callback+1]}.MPICall()
	}
	frames := s.Frames[from:]
	if own := slices.IndexFunc(frames, func(f Frame) bool { return f.Line > 0 && f.IsOwn() }); own >= 0 {
		return name, frames[own]
	}
	for i, f := range frames {
		if f.Origin() != ProgramCode || f.Function == "_start" || f.IsInterpreter() {
			continue
		}
		// A frame with a line says more than a stripped one that it called.
		for _, outer := range frames[i:] {
			if outer.Origin() == ProgramCode && outer.Line > 0 && !strings.HasPrefix(outer.File, "/usr/include/") {
				return name, outer
			}
		}
		return name, f
	}
	return name, Frame{}
}

// outermostCall also returns the index of the frame that made the call.
func (s Stack) outermostCall() (name string, caller int) {
	for i, f := range s.Frames {
		call := mpiCallName(f)
		if call != "" && (f.Origin() != ProgramCode || strings.HasPrefix(f.Function, "PMPI_") || f.Function == call && (f.Line == 0 || call == name)) {
			name, caller = call, i+1
		}
	}
	return name, caller
}

// callback returns the index of the program's outermost frame inside an MPI call, or -1. The libraries
// that MPI is built on are too many to know by name, so a frame counts only in the executable or in a
// library of the callers. A signal handler, or a part of the progress engine, leaves the call waiting.
func (s Stack) callback(caller int) int {
	for i := caller - 2; i >= 0; i-- {
		switch f := s.Frames[i]; {
		case f.Function == "<signal handler called>" || f.isEventLoop() && !slices.ContainsFunc(s.Frames[:i], Frame.runsOperators):
			return -1
		case f.Origin() != ProgramCode || f.Library == "" || f.Library == s.Frames[caller-1].Library:
		case !strings.Contains(f.Library, ".so") || slices.ContainsFunc(s.Frames[caller:], func(outer Frame) bool { return outer.Library == f.Library }):
			if nested, _ := (Stack{Frames: s.Frames[:i]}).outermostCall(); nested == "" && slices.ContainsFunc(s.Frames[:i], Frame.isEventLoop) {
				return -1
			}
			return i
		}
	}
	return -1
}

// runsOperators knows Open MPI's non-blocking collectives, which reduce from inside the progress engine.
func (f Frame) runsOperators() bool { return f.Function == "ompi_coll_libnbc_progress" }

func (f Frame) isEventLoop() bool {
	switch f.Function {
	case "opal_progress", "ucp_worker_progress", "poll", "ppoll", "epoll_wait", "epoll_pwait":
		return true
	}
	return false
}

// CalledBackBy returns the MPI call that has called back into the program, as to a reduction's operator.
func (s Stack) CalledBackBy() string {
	if name, caller := s.outermostCall(); s.callback(caller) >= 0 {
		return name
	}
	return ""
}

// InProfilersFinalize reports whether the stack is in a profiler's part of MPI_Finalize, which comes
// before MPI's own and may well communicate.
func (s Stack) InProfilersFinalize() bool {
	in := false
	for _, f := range slices.Backward(s.Frames) {
		if mpiCallName(Frame{Function: strings.TrimPrefix(f.Function, "__wrap_")}) == "MPI_Finalize" {
			in = f.Origin() == ProgramCode
		}
	}
	return in
}

// InCallback reports whether there is such a call.
func (s Stack) InCallback() bool { return s.CalledBackBy() != "" }

// mpiCallName gives the standard's name for the many symbols under which a call appears.
func mpiCallName(f Frame) string {
	name := strings.ToLower(f.Function)
	switch name {
	case "ompi_mpi_finalize", "mpii_finalize": // MPI_Finalize jumps to these, and leaves no frame
		return "MPI_Finalize"
	case "ompi_mpi_init", "mpii_init_thread":
		return "MPI_Init"
	}
	name, isCall := strings.CutPrefix(strings.TrimPrefix(name, "p"), "mpi_")
	name = strings.TrimRight(name, "_")
	for _, binding := range []string{"_large", "_f08ts", "_f08"} {
		name = strings.TrimSuffix(name, binding)
	}
	if !isCall || name == "" || strings.Contains(name, "::") {
		return ""
	}
	return "MPI_" + strings.ToUpper(name[:1]) + name[1:]
}

// IsRuntime reports whether the stack is whole and holds none of the program's code. Such a thread
// is a library's helper, or an idle member of a thread pool.
func (s Stack) IsRuntime() bool {
	for _, f := range s.Frames {
		if f.Origin() == ProgramCode {
			return false
		}
	}
	return len(s.Frames) > 0 && s.Truncated == ""
}

// Has reports whether one of the functions is on the stack.
func (s Stack) Has(functions ...string) bool {
	for _, f := range s.Frames {
		for _, function := range functions {
			if f.Function == function {
				return true
			}
		}
	}
	return false
}
