package discover

import (
	"context"
	"debug/elf"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/code/space"
	"mpistuck/ranks/internal/proc/task"
)

// scanMaps notes the libraries that a process runs. A debugger maps those of its program too, but only
// to read them.
func (m *memory) scanMaps(pid int) {
	mapped, err := space.Read(nil, task.ID{PID: pid, TID: pid})
	if err != nil {
		return
	}
	has := func(prefix string) bool {
		return slices.ContainsFunc(mapped.Libraries(), func(file string) bool { return strings.HasPrefix(path.Base(file), prefix) })
	}
	m.UsesVerbs, m.usesTorch = has("libibverbs.so"), has("libtorch_python.so")
	ctx, cancel := context.WithTimeout(context.Background(), memoryDeadline)
	defer cancel()
	if m.UsesMPI, err = deadline.Run(ctx, func() (bool, error) { return mapped.HasMPI(), nil }); err != nil {
		// The files do not answer, so their names are all there is.
		m.UsesMPI = has("libmpi.") || has("libmpi_") || has("libmpich.")
	}
}

func hasVerbsDevice(folder string) bool {
	descriptors, _ := os.ReadDir(folder + "/fd")
	for _, fd := range descriptors {
		if target, _ := os.Readlink(folder + "/fd/" + fd.Name()); strings.HasPrefix(target, "/dev/infiniband/") {
			return true
		}
	}
	return false
}

// programs remembers which executables call MPI_Init in a shared library. That spares reading the maps of all
// their processes, which would take a fifth of a dump's time.
type programs struct{ byPath sync.Map }

// needsMPI is false where it cannot tell at once, as on a filesystem that does not answer.
func (p *programs) needsMPI(name, link string) bool {
	needs, _ := p.byPath.LoadOrStore(name, sync.OnceValue(func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		imports, _ := deadline.Run(ctx, func() ([]elf.ImportedSymbol, error) {
			file, err := elf.Open(link)
			if err != nil {
				return nil, err
			}
			defer func() { _ = file.Close() }()
			return file.ImportedSymbols()
		})
		return slices.ContainsFunc(imports, func(s elf.ImportedSymbol) bool { return strings.HasPrefix(strings.ToLower(s.Name), "mpi_init") })
	}))
	return name != "" && needs.(func() bool)()
}
