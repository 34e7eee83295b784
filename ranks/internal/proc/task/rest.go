package task

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// ErrRunning is returned for a thread that is on a CPU or waits for one.
var ErrRunning = errors.New("the thread is running")

// Rest is where a thread that does not run has entered the kernel.
type Rest struct {
	Syscall int // negative outside a system call, as in a page fault
	Args    [6]uint64
	SP, PC  uint64
}

// InSyscall reports whether the thread is in a system call.
func (r Rest) InSyscall() bool { return r.Syscall >= 0 }

// Rest reads where the thread rests, without disturbing it.
func (id ID) Rest() (Rest, error) {
	text, err := id.read("syscall")
	if err != nil {
		return Rest{}, err
	}
	return parseRest(text)
}

func parseRest(text string) (Rest, error) {
	if text == "running" {
		return Rest{}, ErrRunning
	}
	malformed := func() (Rest, error) { return Rest{}, fmt.Errorf("unexpected syscall line %q", text) }
	fields := strings.Fields(text)
	if len(fields) != 3 && len(fields) != 9 {
		return malformed()
	}
	number, err := strconv.Atoi(fields[0])
	if err != nil {
		return malformed()
	}
	values := make([]uint64, len(fields)-1)
	for i, field := range fields[1:] {
		if values[i], err = strconv.ParseUint(field, 0, 64); err != nil {
			return malformed()
		}
	}
	args := len(values) - 2
	rest := Rest{Syscall: number, SP: values[args], PC: values[args+1]}
	copy(rest.Args[:], values[:args])
	return rest, nil
}
