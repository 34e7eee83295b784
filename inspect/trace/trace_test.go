package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/simulated"
)

// momentNumber differs for every i, and is never thinned, since its ranks progress.
func momentNumber(i int) *inspect.Snapshot {
	s := simulated.Later(simulated.Mismatch(3, i%3), i)
	for r := range s.Ranks {
		s.Ranks[r].MPI.Completed, s.Ranks[r].Trend = uint64(i), inspect.Trend{Known: true, Progressed: true}
	}
	s.History.Source = map[string]map[int]string{}
	s.History.Operations = []inspect.Operation{{Rank: 1, Time: s.Time, Layer: inspect.MPILayer, Name: fmt.Sprint("call ", i, "\xff")}}
	return s
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func written(t testing.TB, moments int, options Options) []byte {
	t.Helper()
	path := filepath.Join(t.TempDir(), "trace")
	w, err := Create(path, options)
	must(t, err)
	for i := range moments {
		must(t, w.Append(momentNumber(i)))
	}
	must(t, w.Close())
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

func open(data []byte) (*Reader, error) { return NewReader(bytes.NewReader(data), int64(len(data))) }

func holdsMoment(t *testing.T, r *Reader, at, number int) {
	t.Helper()
	s, err := r.At(at)
	must(t, err)
	if diff := cmp.Diff(momentNumber(number), s); diff != "" {
		t.Fatalf("snapshot %d is not moment %d:\n%s", at, number, diff)
	}
}

func TestEveryMomentComesBackInAnyOrder(t *testing.T) {
	const moments = 2*longestGroup + 10
	r, err := open(written(t, moments, Options{}))
	if must(t, err); r.Len() != moments || r.Warning() != "" {
		t.Fatalf("it has %d snapshots, and warns %q", r.Len(), r.Warning())
	}
	for _, i := range []int{moments - 1, 0, 1, longestGroup, longestGroup - 1, 300, 299, 301} {
		holdsMoment(t, r, i, i)
		if found := r.Find(momentNumber(i).Time); found != i {
			t.Errorf("the time of %d leads to %d", i, found)
		}
	}
}

func TestATraceCutAtEveryLengthOpensUpToItsLastGoodFrame(t *testing.T) {
	data, before := written(t, 6, Options{}), 0
	for length := range len(data) {
		r, err := open(data[:length])
		if err != nil && before == 0 {
			continue
		}
		if must(t, err); r.Len() < before || r.Len() > before+1 || !strings.Contains(r.Warning(), "cut short") {
			t.Fatalf("%d bytes give %d snapshots after %d, and the warning %q", length, r.Len(), before, r.Warning())
		}
		if _, err := r.At(r.Len() - 1); r.Len() > before || err != nil {
			holdsMoment(t, r, r.Len()-1, r.Len()-1)
		}
		before = r.Len()
	}
	if before != 6 {
		t.Errorf("the longest cut has %d snapshots", before)
	}
}

func TestNoFlippedBitGivesAWrongSnapshot(t *testing.T) {
	data := written(t, 4, Options{})
	for at := int(preambleSize); at < len(data); at += 13 {
		damaged := bytes.Clone(data)
		damaged[at] ^= 1 << (at % 8)
		r, err := open(damaged)
		if err != nil {
			continue
		}
		if s, last, _ := r.Before(r.Len() - 1); s != nil {
			holdsMoment(t, r, last, last)
		}
	}
}

func TestRefusals(t *testing.T) {
	good := written(t, 1, Options{})
	newer, huge := bytes.Clone(good), bytes.Clone(good[:preambleSize+frameHeadSize])
	binary.LittleEndian.PutUint16(newer[len(signature):], version+1)
	binary.LittleEndian.PutUint32(huge[preambleSize+lengthAt:], 1<<31)
	for reason, data := range map[string][]byte{"is empty": nil, "not an mpistuck trace": []byte("rank 0\n"), "newer mpistuck": newer, "past the limit": huge} {
		if _, err := open(data); !strings.Contains(fmt.Sprint(err), reason) {
			t.Errorf("got %v, and not %q", err, reason)
		}
	}
}

func TestALimitedTraceKeepsItsNewestPart(t *testing.T) {
	const moments, limit = 600, 32 << 10
	data := written(t, moments, Options{MaxSize: limit})
	r, err := open(data)
	if must(t, err); len(data) > limit || r.Len() < 20 || r.Len() == moments {
		t.Fatalf("%d bytes hold %d snapshots", len(data), r.Len())
	}
	holdsMoment(t, r, 0, moments-r.Len())
	holdsMoment(t, r, r.Len()-1, moments-1)
}

func TestOnlyForceReplacesAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace")
	must(t, os.WriteFile(path, []byte("precious"), 0o644))
	if _, err := Create(path, Options{}); !errors.Is(err, fs.ErrExist) {
		t.Fatalf("got %v", err)
	}
	w, err := Create(path, Options{Force: true})
	must(t, err)
	must(t, errors.Join(w.Append(momentNumber(0)), w.Close()))
	if info, err := os.Stat(path); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the file is %v: %v", info, err)
	}
}

type countingReader struct {
	*bytes.Reader
	count int
}

func (c *countingReader) ReadAt(into []byte, offset int64) (int, error) {
	c.count += len(into)
	return c.Reader.ReadAt(into, offset)
}

func TestSeekingReadsLittleOfTheFile(t *testing.T) {
	source := &countingReader{Reader: bytes.NewReader(written(t, 3600, Options{}))}
	r, err := NewReader(source, source.Size())
	must(t, err)
	holdsMoment(t, r, 2000, 2000)
	if t.Logf("%d of %d bytes were read", source.count, source.Size()); source.count > int(source.Size())/5 {
		t.Fail()
	}
}

// Each released version of the format has a file here, which is never recorded again.
func TestEveryReleasedVersionOpensWhole(t *testing.T) {
	for released := 1; released <= version; released++ {
		r, err := Open(fmt.Sprintf("testdata/version-%d.trace", released))
		must(t, err)
		operations := 0
		for i := range r.Len() {
			s, err := r.At(i)
			must(t, err)
			operations += len(s.History.Operations)
		}
		s, _ := r.At(r.Final())
		if d := diagnose.Diagnose(s); r.Warning() != "" || operations == 0 || d.Verdict != inspect.Stuck || d.Findings[0].Kind != inspect.Deadlock {
			t.Errorf("version %d has %d operations, the warning %q and the findings %+v", released, operations, r.Warning(), d.Findings)
		}
		must(t, r.Close())
	}
}

func readAll(t *testing.T, data []byte) {
	r, err := open(data)
	for i := 0; err == nil && i < min(r.Len(), 20); i++ {
		if s, err := r.At(i); err == nil && s.Job.Size < 1000 && len(s.Unseen()) < 1000 && diagnose.Diagnose(s).Verdict == "" {
			t.Error("there is no verdict")
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(written(f, 3, Options{}))
	f.Fuzz(readAll)
}

// The checksums and the compression would keep a fuzzer from the patches.
func FuzzPatches(f *testing.F) {
	data := written(f, 2, Options{})
	r, err := open(data)
	must(f, err)
	var seeds [2][]byte
	for i, kind := range []byte{keyFrame, deltaFrame} {
		seeds[i], err = r.readPatch(r.entries[i].offset+int64(r.entries[i].operations), kind)
		must(f, err)
	}
	f.Add(seeds[0], seeds[1])
	f.Fuzz(func(t *testing.T, key, delta []byte) {
		data := appendFrame(bytes.Clone(opening()), frame{keyFrame, 1, compressor().EncodeAll(key, nil)})
		readAll(t, appendFrame(data, frame{deltaFrame, 2, compressor().EncodeAll(delta, nil)}))
	})
}

func TestASnapshotWithoutSourceLinesIsNotTakenForALiveOne(t *testing.T) {
	path := filepath.Join(t.TempDir(), "trace")
	w, err := Create(path, Options{})
	must(t, err)
	must(t, w.Append(simulated.Mismatch(3, 1)))
	must(t, w.Close())
	r, err := Open(path)
	must(t, err)
	defer func() { _ = r.Close() }()
	if s, err := r.At(0); err != nil || s.History.Source == nil {
		t.Errorf("got %+v, %v", s, err)
	}
}
