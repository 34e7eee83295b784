package discover

import (
	"bufio"
	"bytes"
	"context"
	"debug/elf"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"mpistuck/internal/deadline"
	"mpistuck/ranks/internal/library/identity"
)

func (m *memory) scanMaps(maps *os.File) {
	for lines := bufio.NewScanner(maps); lines.Scan(); {
		line := lines.Bytes()
		// A debugger maps the libraries of its program too, but only to read them.
		if _, rights, _ := bytes.Cut(line, []byte(" ")); len(rights) < 3 || rights[2] != 'x' {
			continue
		}
		m.UsesMPI = m.UsesMPI || bytes.Contains(line, []byte("/libmpi")) && identity.IsMPILibrary(string(line))
		m.UsesVerbs = m.UsesVerbs || bytes.Contains(line, []byte("/libibverbs.so"))
		m.usesTorch = m.usesTorch || bytes.Contains(line, []byte("/libtorch_python.so"))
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

// programs remembers which executables are linked with MPI. That spares reading the maps of all
// their processes, which would take a fifth of a dump's time.
type programs struct{ byPath sync.Map }

// needsMPI is false where it cannot tell at once, as on a filesystem that does not answer.
func (p *programs) needsMPI(name, link string) bool {
	needs, _ := p.byPath.LoadOrStore(name, sync.OnceValue(func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		libraries, _ := deadline.Run(ctx, func() ([]string, error) {
			file, err := elf.Open(link)
			if err != nil {
				return nil, err
			}
			defer func() { _ = file.Close() }()
			return file.ImportedLibraries()
		})
		return slices.ContainsFunc(libraries, func(name string) bool { return identity.IsMPILibrary("/" + name) })
	}))
	return name != "" && needs.(func() bool)()
}
