package mpi

import (
	"slices"
	"unsafe"

	"mpistuck/inspect"
	"mpistuck/internal/probe"
)

// mostAddresses is far more than a program calls MPI through. Each costs a search of the debug information.
const mostAddresses = 4096

// contexts turns the sites in the tables into stacks.
type contexts struct {
	frames  []frame
	scripts []scriptSite
	locate  Locate

	located map[uint64][]inspect.Frame
	known   map[uint64]*context
	stacks  map[inspect.StackID]inspect.Stack // those that have been kept
}

type context struct {
	stack    inspect.Stack
	id       inspect.StackID // 0 until it is kept
	site     inspect.Frame
	indirect bool // the site's call was not the MPI call itself
}

// readContexts must follow the tables that refer to them. A context never changes.
func readContexts(s *probe.Section, locate Locate) *contexts {
	var all *mpiTables // for its offsets only
	n := probe.Read[mpiSummary](s, 0)
	return &contexts{
		frames:  probe.ReadTable[frame](s, unsafe.Offsetof(all.frames), n.frames, maxFrames),
		scripts: probe.ReadTable[scriptSite](s, unsafe.Offsetof(all.scriptSites), n.scriptSites, maxScriptSites),
		locate:  locate, located: map[uint64][]inspect.Frame{}, known: map[uint64]*context{}, stacks: map[inspect.StackID]inspect.Stack{},
	}
}

func (c *contexts) framesAt(address uint64) []inspect.Frame {
	frames, known := c.located[address]
	if known || len(c.located) >= mostAddresses {
		return frames
	}
	if address > maxScriptSites {
		// MPI's own frames are those of its bindings here, and libc's come before main.
		frames = slices.DeleteFunc(slices.Clone(c.locate(address)), func(f inspect.Frame) bool { return f.Origin() != inspect.ProgramCode && f.Origin() != inspect.MPICode })
	} else if script := entry(c.scripts, uint16(address)); script != nil {
		frames = []inspect.Frame{{Function: probe.Text(script.function[:]), File: probe.Text(script.file[:]), Line: int(script.line)}}
	}
	c.located[address] = frames
	return frames
}

func (c *contexts) at(site uint64) *context {
	const deepest = 80
	if known := c.known[site]; known != nil {
		return known
	}
	var frames []inspect.Frame
	if site > maxFrames {
		frames = c.framesAt(site)
	} else {
		for f, depth := entry(c.frames, uint16(site)), 0; f != nil && depth < deepest; f, depth = entry(c.frames, f.inner), depth+1 {
			frames = slices.Concat(c.framesAt(f.address), frames)
		}
	}
	found := &context{stack: inspect.Stack{Frames: frames}}
	call, from := found.stack.MPICall()
	_, api := found.stack.OwnCall()
	found.site, found.indirect, c.known[site] = from, api != call, found
	return found
}

// site is a zero Frame for a call that was not made by the program's own code.
func (c *contexts) site(site uint64) inspect.Frame { return c.at(site).site }

// keep returns the id of a site's stack.
func (c *contexts) keep(site uint64) inspect.StackID {
	found := c.at(site)
	if found.id == 0 && len(found.stack.Frames) > 0 {
		found.id = found.stack.ID()
		c.stacks[found.id] = found.stack
	}
	return found.id
}

// keepIndirect spares the stacks of which the site says all.
func (c *contexts) keepIndirect(site uint64) inspect.StackID {
	if !c.at(site).indirect {
		return 0
	}
	return c.keep(site)
}
