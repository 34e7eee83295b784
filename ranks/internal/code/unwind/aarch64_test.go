package unwind

import (
	"debug/elf"
	"encoding/binary"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"mpistuck/internal/lab"
	"mpistuck/ranks/internal/code/symbols"
	"mpistuck/ranks/internal/proc/cpu"
)

// core is a static program and pieces of its memory.
type core struct {
	pieces map[uint64][]byte
	table  *Table
	file   *elf.File
}

func (c core) Read(address uint64, buf []byte) bool {
	for start, data := range c.pieces {
		if start != 0 && address-start < uint64(len(data)) {
			return copy(buf, data[address-start:]) == len(buf)
		}
	}
	return copy(buf, c.table.read(address, uint64(len(buf)))) == len(buf)
}

func (c core) IsCode(address uint64) bool {
	text := c.file.Section(".text")
	return address-text.Addr < text.Size || len(c.pieces[address]) == 8
}

func (c core) Table(uint64) (*Table, uint64) { return c.table, 0 }

func emulate(t *testing.T, flags ...string) (core, *symbols.File) {
	program := lab.Compile(t, "aarch64-linux-gnu-gcc", lab.Path("ranks/internal/code/unwind/testdata/aarch64.c"),
		append(flags, "-static", "-Wall", "-Wextra", "-Werror")...)
	output, err := exec.Command("qemu-aarch64", program).Output()
	if err != nil {
		t.Fatal(err)
	}
	object, err := symbols.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	names := symbols.New(program, object, nil)
	t.Cleanup(names.Close)
	c := core{map[uint64][]byte{}, NewTable(object.File, nil), object.File}
	for len(output) > 0 {
		end := 16 + binary.LittleEndian.Uint64(output[8:])
		c.pieces[binary.LittleEndian.Uint64(output)], output = output[16:end], output[end:]
	}
	return c, names
}

func TestArm64UnderEmulation(t *testing.T) {
	want := regexp.MustCompile(`^leaf plain varying handler <signal> \w+ raise interrupted main \w+ \w+ _start$`)
	for _, flags := range []string{"-O0", "-O2", "-O2 -mbranch-protection=standard", "-O2 -Wl,--eh-frame-hdr"} {
		c, names := emulate(t, strings.Fields(flags)...)
		saved := func(i int) uint64 { return binary.LittleEndian.Uint64(c.pieces[0][8*i:]) }
		asleep := arm64.Resting(saved(0), saved(1), nil)
		stopped := asleep
		stopped.Set(arm64.FP, saved(2))
		stopped.Set(arm64.link, saved(3))
		for how, regs := range map[string]cpu.Registers{"stopped": stopped, "asleep": asleep} {
			frames, err := (&Walker{Arch: arm64, Code: c, Memory: c}).Walk(regs, false)
			var got []string
			for _, f := range frames {
				if inlined := names.Frames(f.Lookup); f.Signal {
					got = append(got, "<signal>")
				} else {
					got = append(got, inlined[len(inlined)-1].Function)
				}
			}
			if err != nil || !want.MatchString(strings.Join(got, " ")) || how == "stopped" && frames[1].Vague {
				t.Errorf("%s, %s: got %q, %v", flags, how, got, err)
			}
		}
	}
}

func TestArm64Stub(t *testing.T) {
	var stub []byte
	for _, inst := range []uint32{0xd503245f, 0xf00000f0, 0xf9400611} { // bti c; adrp x16, +0x1f000; ldr x17, [x16, #8]
		stub = binary.LittleEndian.AppendUint32(stub, inst)
	}
	c := core{pieces: map[uint64][]byte{0x1640: stub, 0x20008: binary.LittleEndian.AppendUint64(nil, 0xabc0)}}
	if got := armThroughStub(c, 0x1640); got != 0xabc0 {
		t.Errorf("got %#x", got)
	}
}
