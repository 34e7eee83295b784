package unwind

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"os"
	"testing"

	"pgregory.net/rapid"

	"mpistuck/internal/lab"
	"mpistuck/internal/seeded"
)

func TestRewrite(t *testing.T) {
	for _, test := range []struct{ name, in, want string }{
		{"restore", "\x41\xde", "\x41\x08\x1e"},
		{"restore_extended", "\x06\x48", "\x08\x48"},
		{"signed return address", "\x41\x2d\x0e\x10", "\x41\x0e\x10"},
		{"operands that look like opcodes", "\x0e\x2d\x02\xde\x9d\x2d\x0f\x02\xde\x2d", "\x0e\x2d\x02\xde\x9d\x2d\x0f\x02\xde\x2d"},
	} {
		if got := rewrite([]byte(test.in)); string(got) != test.want {
			t.Errorf("%s: got %q, want %q", test.name, got, test.want)
		}
	}
}

func TestX86FrameSize(t *testing.T) {
	const frame = "\x55\x48\x89\xe5" // push rbp; mov rsp, rbp
	for _, test := range []struct {
		name, code string
		size       uint64
		fixed      bool
	}{
		{"locals", frame + "\x48\x83\xec\x20\xc3", 0x20, true},
		{"128 bytes, by adding -128", "\xf3\x0f\x1e\xfa" + frame + "\x53\x48\x83\xc4\x80\xc3", 136, true},
		{"arguments pushed after a call", frame + "\xe8\x00\x00\x00\x00\x50\xc3", 0, true},
		{"alloca", frame + "\x48\x83\xec\x10\x48\x29\xc4\xc3", 0x10, false},
		{"no frame", "\x48\x83\xec\x20\xc3", 0, false},
	} {
		if size, fixed := x86FrameSize([]byte(test.code)); size != test.size || fixed != test.fixed {
			t.Errorf("%s: got %d, %v", test.name, size, fixed)
		}
	}
}

func TestAnyStackEndsInBoundedTime(t *testing.T) {
	c, _ := emulate(t, "-O0")
	text := c.file.Section(".text")
	const base = 1 << 40
	word := rapid.OneOf(rapid.Uint64Range(text.Addr, text.Addr+text.Size), rapid.Uint64Range(base, base+512), rapid.Uint64())
	seeded.Check(t, func(t *rapid.T) {
		stack, _ := binary.Append(nil, binary.LittleEndian, rapid.SliceOfN(word, 64, 64).Draw(t, "stack"))
		c.pieces = map[uint64][]byte{base: stack}
		arch := rapid.SampledFrom([]*Arch{amd64, arm64}).Draw(t, "arch")
		frames, _ := (&Walker{Arch: arch, Code: c, Memory: c}).Walk(arch.Resting(word.Draw(t, "pc"), base, nil), false)
		if len(frames) == 0 || len(frames) > maxFrames+1 {
			t.Fatalf("%d frames", len(frames))
		}
	})
}

func FuzzTable(f *testing.F) {
	seed, err := os.ReadFile(lab.Compile(f, "gcc", lab.Path("ranks/internal/node/sampler/testdata/library.c"), "-shared", "-s", "-Wl,-z,noseparate-code"))
	if err != nil {
		f.Fatal(err)
	}
	for address := uint16(0x400); address < 0x600; address += 0x20 {
		f.Add(seed, address)
	}
	f.Fuzz(func(t *testing.T, image []byte, address uint16) {
		file, err := elf.NewFile(bytes.NewReader(image))
		if err != nil {
			return
		}
		if row := NewTable(file, nil).Row(uint64(address)); row != nil && uint64(address)-row.begin >= row.end-row.begin {
			t.Errorf("the row of %#x covers %#x to %#x", address, row.begin, row.end)
		}
	})
}
