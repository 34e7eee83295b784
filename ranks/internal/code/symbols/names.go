package symbols

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
	"sync"

	"github.com/ianlancetaylor/demangle"
)

// alias is one of the names that cover an address.
type alias struct {
	name  string
	size  uint64
	local bool
}

// compare puts first the name that a programmer would have called.
func (a alias) compare(b alias) int {
	return cmp.Or(
		cmp.Compare(a.size, b.size),
		cmp.Compare(a.obscurity(), b.obscurity()),
		cmp.Compare(len(a.name), len(b.name)),
		strings.Compare(b.name, a.name), // mpi_recv before MPI_RECV
	)
}

func (a alias) obscurity() int {
	score := 4 * (len(a.name) - len(strings.TrimLeft(a.name, "_")))
	if a.local {
		score += 2
	}
	if !strings.HasPrefix(strings.ToLower(a.name), "mpi") {
		score++
	}
	return score
}

func isFortranMain(symbol string) bool {
	base, _, _ := strings.Cut(symbol, ".")
	return base == "MAIN__" || base == "MAIN_" || base == "_QQmain"
}

// maxNameBits bounds a demangled name, which can grow exponentially, to 2 KiB.
const maxNameBits = 11

// readable turns a linker's name into the one in the source. The trailing underscore of a Fortran
// procedure stays where the code is known to be in another language.
func readable(symbol string, maybeFortran bool) string {
	if name := fortranName(symbol); name != "" {
		return name
	}
	// A dot starts the name of a compiler's clone or part: .isra.0, .cold, ._omp_fn.1.
	if dot := strings.IndexAny(symbol, ".@"); dot > 0 {
		symbol = symbol[:dot]
	}
	if strings.HasPrefix(symbol, "_Z") {
		return withoutABITags(demangle.Filter(symbol, demangle.NoParams, demangle.NoEnclosingParams, demangle.MaxLength(maxNameBits)))
	}
	if parts := cythonFunction().FindStringSubmatch(symbol); parts != nil {
		return cythonName(parts[1])
	}
	if isFortranMain(symbol) {
		return "MAIN"
	}
	if bare := strings.TrimSuffix(symbol, "_"); maybeFortran && bare != "" && bare[0] != '_' && bare == strings.ToLower(bare) {
		return bare
	}
	return cmp.Or(strings.TrimPrefix(symbol, "__GI_"), symbol)
}

func withoutABITags(name string) string {
	for {
		before, tag, found := strings.Cut(name, "[abi:")
		if !found {
			return name
		}
		_, after, _ := strings.Cut(tag, "]")
		name = before + after
	}
}

var cythonFunction = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^__pyx_(?:pw|pf|f)_(\d.*)`) })

// cythonName reads scopes that each begin with their length, and then a name that may begin with a counter.
func cythonName(rest string) (name string) {
	for {
		text := strings.TrimLeft(rest, "0123456789")
		length, _ := strconv.Atoi(rest[:len(rest)-len(text)])
		if length <= 0 || length >= len(text)-1 || text[length] != '_' {
			return name + text
		}
		name, rest = name+text[:length]+".", text[length+1:]
	}
}
