package probe

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func soundCore() []byte {
	core := coreTables{magic: segmentMagic, version: segmentVersion}
	core.sections[MPI] = section{version: 3, size: 64}
	return bytesOf([]coreTables{core})
}

// ownMemfd gives this process a descriptor that looks like the probe's.
func ownMemfd(t testing.TB, content []byte, seals int) *os.File {
	fd, err := unix.MemfdCreate("mpistuck-probe", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		t.Fatal(err)
	}
	file := os.NewFile(uintptr(fd), "segment")
	t.Cleanup(func() { _ = file.Close() })
	_, errWrite := file.Write(content)
	if _, err := unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, seals); errors.Join(err, errWrite) != nil {
		t.Fatal(err, errWrite)
	}
	return file
}

func TestAFileThatCanShrinkIsNoSegment(t *testing.T) {
	ownMemfd(t, soundCore(), 0)
	if _, err := Open(os.Getpid()); !errors.Is(err, ErrAbsent) {
		t.Fatalf("got %v", err)
	}
}

func TestDamageIsNamed(t *testing.T) {
	with := func(offset int, value byte) []byte {
		core := soundCore()
		core[offset] = value
		return core
	}
	for name, c := range map[string]struct {
		content []byte
		version uint32
		want    string
	}{
		"empty":                  {nil, 3, "cut short"},
		"half a core":            {soundCore()[:40], 3, "cut short"},
		"no room for its tables": {soundCore(), 3, "cut short"},
		"not set up yet":         {make([]byte, 4096), 3, "not active"},
		"overwritten":            {with(0, 1), 3, "overwrote"},
		"another core":           {with(4, 99), 3, "another version"},
		"another section":        {soundCore(), 4, "another version"},
	} {
		t.Run(name, func(t *testing.T) {
			ownMemfd(t, c.content, unix.F_SEAL_SHRINK)
			segment, err := Open(os.Getpid())
			if err != nil {
				t.Fatal(err)
			}
			defer segment.Close()
			tables, err := segment.Section(MPI, c.version, 64)
			if err == nil {
				Read[[64]byte](tables, 0)
				err = tables.Err()
			}
			if err == nil || !strings.Contains(err.Error(), c.want) {
				t.Fatalf("got %v, and not %q", err, c.want)
			}
		})
	}
}

func TestOnlyOneMpistuckHasTheGate(t *testing.T) {
	ownMemfd(t, soundCore(), unix.F_SEAL_SHRINK)
	take := func() (*Gate, error) {
		segment, err := Open(os.Getpid())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(segment.Close)
		return segment.Gate()
	}
	first, err := take()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := take(); err == nil || !strings.Contains(err.Error(), "another mpistuck") {
		t.Fatalf("the second got %v", err)
	}
	first.Open()
	if _, err := first.Admit(Calls); err == nil {
		t.Fatal("a gate that was given up can still be closed")
	}
	second, err := take()
	if err != nil {
		t.Fatal(err)
	}
	second.Open()
}

// Whatever the core section holds, every use of it returns, and the gate ends up open.
func FuzzSegment(f *testing.F) {
	for _, seed := range [][]byte{nil, soundCore(), soundCore()[:100], append(soundCore()[:8], strings.Repeat("\xff", 4096)...)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		segment := NewSegment(ownMemfd(t, content, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW))
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		segment.ControlThread()
		if tables, err := segment.Section(MPI, 3, 64); err == nil && len(ReadTable[uint64](tables, 0, ^uint32(0), 8)) != 8 {
			t.Error("a table was read beyond its capacity")
		}
		if _, err := segment.Command(ctx, Verbs, 1, [3]uint64{}); err == nil {
			if core, _ := segment.core(); core.mailbox.answered != core.mailbox.asked {
				t.Error("a command that nobody answered succeeded")
			}
		}
		gate, err := segment.Gate()
		if err != nil {
			return
		}
		if arrival, err := gate.Admit(Calls); err == nil {
			if stopped, err := arrival(ctx); err == nil {
				t.Errorf("%+v arrived where no thread runs", stopped)
			}
		}
		if gate.Open(); segment.Gated() {
			t.Error("the gate is still closed")
		}
	})
}
