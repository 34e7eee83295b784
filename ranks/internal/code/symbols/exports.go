package symbols

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"slices"
)

// MPIPart is what a shared library is to an MPI, going by what it exports. Names say little: Cray has
// one for each compiler, and a site may choose its own.
type MPIPart int

// The parts, of which a later one holds more of the MPI.
const (
	NotMPI MPIPart = iota
	MPIBindings
	MPIInterface // it has the C calls
	MPIEngine    // it has Open MPI's objects, which version 6 keeps apart from the calls
)

// mpiSigns are no calls that a profiler would measure, since some define the PMPI names of those.
var mpiSigns = map[string]MPIPart{
	"pmpi_get_version_": MPIBindings, "pmpi_get_version_f08_": MPIBindings,
	"PMPI_Get_version": MPIInterface, "ompi_mpi_communicators": MPIEngine,
}

// MPIPart is NotMPI for a program, even if MPI is linked into it.
func (o *Object) MPIPart() (part MPIPart) {
	survive(func() {
		if o.Type != elf.ET_DYN || slices.ContainsFunc(o.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
			return
		}
		// No MPI has nearly as many, and a library that does would take long to read.
		const mostSymbols = 100_000
		if section := o.SectionByType(elf.SHT_DYNSYM); section != nil && section.Size > mostSymbols*elf.Sym64Size {
			return
		}
		table := loadedSymbols(o)
		for name, sign := range mpiSigns {
			if sign > part && table.defines(name) {
				part = sign
			}
		}
	})
	return part
}

func (t symbolTable) defines(name string) bool {
	wanted := append([]byte(name), 0)
	if !bytes.Contains(t.names, wanted) {
		return false
	}
	for rest := t.entries; len(rest) >= elf.Sym64Size; rest = rest[elf.Sym64Size:] {
		offset := int(binary.LittleEndian.Uint32(rest))
		if elf.SectionIndex(binary.LittleEndian.Uint16(rest[6:])) != elf.SHN_UNDEF && offset < len(t.names) && bytes.HasPrefix(t.names[offset:], wanted) {
			return true
		}
	}
	return false
}
