package runtimes

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/ranks/internal/code/callsite"
)

// guard is a function that takes a lock.
type guard struct {
	release  string
	argument int // that tells one lock from another, from 1
	noun     string
}

const unit = "Fortran unit"

var guards = map[string]guard{
	"GOMP_critical_start":      {"GOMP_critical_end", 0, "the unnamed critical section"},
	"GOMP_critical_name_start": {"GOMP_critical_name_end", 1, "the critical section"},
	"__kmpc_critical":          {"__kmpc_end_critical", 3, "the critical section"},
	"omp_set_lock":             {"omp_unset_lock", 1, "the OpenMP lock"},
	"omp_set_lock_":            {"omp_unset_lock_", 1, "the OpenMP lock"},
	"_gfortran_st_write":       {"_gfortran_st_write_done", 1, unit},
	"_gfortran_st_read":        {"_gfortran_st_read_done", 1, unit},
}

// lockOf tells which lock a call in a frame takes or releases.
func (t thread) lockOf(g guard, frame int, returnAddress uint64) (lock uint64, known bool) {
	if g.argument == 0 {
		return 0, true
	}
	lock, known = t.caller(frame).ArgumentsOf(returnAddress).At(g.argument - 1)
	if known && g.noun == unit { // it follows the flags of an I/O statement's parameters
		lock = t.memory.Number(lock+4, 4)
	}
	return lock, known
}

// section describes the lock that a frame waits for in a call, or returns nil for another call.
func (t thread) section(call string, frame int) *inspect.Section {
	g, takes := guards[call]
	if !takes {
		return nil
	}
	s := &inspect.Section{Name: g.noun, OpenMP: g.noun != unit}
	lock, known := t.lockOf(g, frame, t.frames[frame].PC)
	if !known {
		s.Name = "a " + strings.TrimPrefix(g.noun, "the ")
		return s
	}
	switch library := t.Space.LibraryAt(t.frames[frame].Lookup); {
	case g.noun == unit:
		s.Name += fmt.Sprint(" ", int32(lock))
	case g.argument > 0 && library.File != nil && library.VariableAt(lock-library.Bias) != "":
		s.Name += " " + strings.TrimSuffix(strings.TrimPrefix(library.VariableAt(lock-library.Bias), ".gomp_critical_user_"), ".var")
	case g.argument > 0:
		s.Name += fmt.Sprintf(" at %#x", lock)
	}
	for _, tid := range slices.Sorted(maps.Keys(t.Trails)) {
		if entered, holds := threadOf(t.View, t.code, tid).holds(g, lock); holds {
			s.Owner, s.Entered = tid, entered
		}
	}
	return s
}

// holds reports whether one of the thread's frames lies between a call that takes the lock and its release.
func (t thread) holds(wanted guard, lock uint64) (entered inspect.Frame, holds bool) {
	for i := 1; i < len(t.frames); i++ {
		if t.place(t.frames[i].Lookup).Origin() != inspect.ProgramCode {
			continue
		}
		opener, inside := t.caller(i).Within(func(c callsite.Call) int {
			name := t.name(c.Callee)
			for take, g := range guards {
				if g.noun != wanted.noun || name != take && name != g.release {
					continue
				}
				if its, known := t.lockOf(g, i, c.Return); name == take && known && its == lock {
					return 1
				} else if name != take && (!known || its == lock) {
					return -1
				}
			}
			return 0
		})
		if inside {
			return t.place(opener.Return - 1), true
		}
	}
	return entered, false
}
