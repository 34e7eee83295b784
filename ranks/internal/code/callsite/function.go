package callsite

import (
	"bytes"
	"cmp"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"
)

// function is the decoded code of one, as far as it could be decoded. Places in it are offsets.
type function []instruction

type instruction struct {
	x86asm.Inst
	end uint64
}

var endbr64 = []byte{0xf3, 0x0f, 0x1e, 0xfa}

// decode gives nothing for code with an instruction that it does not know, since a jump that it
// missed could lead anywhere.
func decode(text []byte) (code function) {
	defer func() {
		if recover() != nil { // x86asm panics on some cut-off instructions
			code = nil
		}
	}()
	for at := 0; at < len(text); {
		inst, err := x86asm.Decode(text[at:], 64)
		if bytes.HasPrefix(text[at:], endbr64) {
			inst, err = x86asm.Inst{Op: x86asm.NOP, Len: len(endbr64)}, nil
		}
		if err != nil || inst.Op == 0 {
			return nil
		}
		at += inst.Len
		code = append(code, instruction{inst, uint64(at)})
	}
	return code
}

func (i *instruction) begin() uint64 { return i.end - uint64(i.Len) }

// jump returns where a direct jump leads.
func (i *instruction) jump() (target uint64, jumps bool) {
	distance, direct := i.Args[0].(x86asm.Rel)
	return i.end + uint64(distance), direct && i.Op != x86asm.CALL
}

// condition is what follows a prefix in the name of the operation, such as "NE" in JNE.
func (i *instruction) condition(prefix string) (string, bool) {
	return strings.CutPrefix(i.Op.String(), prefix)
}

// ending returns the index of the instruction that ends at an offset.
func (f function) ending(offset uint64) (int, bool) {
	return slices.BinarySearchFunc(f, offset, func(i instruction, offset uint64) int { return cmp.Compare(i.end, offset) })
}

// cycle returns the instructions of the shortest cycle through the call that ends at an
// offset. Compilers lay a loop's blocks out in any order, so it is the jumps that are followed.
func (f function) cycle(offset uint64) (path function) {
	start, found := f.ending(offset)
	if !found {
		return nil
	}
	cameFrom := map[int]int{}
	for queue := []int{start}; len(queue) > 0; queue = queue[1:] {
		for _, next := range f.successors(queue[0]) {
			if _, seen := cameFrom[next]; !seen {
				cameFrom[next], queue = queue[0], append(queue, next)
			}
		}
	}
	for at, inLoop := cameFrom[start]; inLoop; at, inLoop = cameFrom[at], at != start {
		path = append(path, f[at])
	}
	return path
}

func (f function) successors(index int) []int {
	var next []int
	if op := f[index].Op; op != x86asm.JMP && op != x86asm.RET && index+1 < len(f) {
		next = append(next, index+1)
	}
	if target, jumps := f[index].jump(); jumps {
		if before, found := f.ending(target); found && before+1 < len(f) {
			next = append(next, before+1)
		}
	}
	return next
}

// opener returns the end of the call that has begun the stretch in which another call lies, if every way
// there passes such a call and none that ends the stretch. role is 1 and -1 for those, by their ends.
func (f function) opener(offset uint64, role func(end uint64) int) (opener uint64, inside bool) {
	start, found := f.ending(offset)
	if !found {
		return 0, false
	}
	before := make([][]int, len(f))
	for from := range f {
		for _, to := range f.successors(from) {
			before[to] = append(before[to], from)
		}
	}
	seen := map[int]bool{}
	for queue := slices.Clone(before[start]); len(queue) > 0; queue = queue[1:] {
		at, plays := queue[0], 0
		if f[at].Op == x86asm.CALL && !seen[at] {
			plays = role(f[at].end)
		}
		switch {
		case seen[at]:
		case plays > 0:
			opener = f[at].end
		case plays < 0 || at == 0:
			return 0, false
		default:
			queue = append(queue, before[at]...)
		}
		seen[at] = true
	}
	return opener, opener != 0
}
