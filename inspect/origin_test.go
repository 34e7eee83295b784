package inspect

import (
	"slices"
	"strings"
	"testing"
)

func TestTheCallOfAThreadThatMPIHasCalledBack(t *testing.T) {
	for _, c := range []struct{ outermostFirst, call, site, calledBackBy string }{
		{"main MPI_Recv@libmpi.so.40 opal_progress@libopen-pal.so.40", "MPI_Recv", "main", ""},
		{"main MPI_Recv@libmpi.so.40 spin@libfabric-of-tomorrow.so.1", "MPI_Recv", "main", ""},
		{"main MPI_Reduce@libmpi.so.40 merge", "", "merge", "MPI_Reduce"},
		{"main solve@libsolver.so MPI_Reduce@libmpi.so.40 merge@libsolver.so", "", "merge", "MPI_Reduce"},
		{"main MPI_Finalize@libmpi.so.40 tidy MPI_Recv@libmpi.so.40 opal_progress@libopen-pal.so.40", "MPI_Recv", "tidy", "MPI_Finalize"},
		{"main MPI_Init@libmpi.so.40 meet opal_progress@libopen-pal.so.40 hook", "MPI_Init", "main", ""},
		{"main MPI_Wait@libmpi.so.40 opal_progress@libopen-pal.so.40 hook", "MPI_Wait", "main", ""},
		{"main MPI_Wait@libmpich.so.12 hook poll@libc.so.6", "MPI_Wait", "main", ""},
	} {
		var s Stack
		for _, word := range slices.Backward(strings.Fields(c.outermostFirst)) {
			f := Frame{Function: word, Library: "app", File: "app.c", Line: 1}
			if function, library, shared := strings.Cut(word, "@"); shared {
				f = Frame{Function: function, Library: library}
			}
			s.Frames = append(s.Frames, f)
		}
		if call, site := s.MPICall(); call != c.call || site.Function != c.site || s.CalledBackBy() != c.calledBackBy {
			t.Errorf("%s: it is in %q from %s, called back by %q", c.outermostFirst, call, site.Function, s.CalledBackBy())
		}
	}
}
