package agent

import (
	"bytes"
	"math/rand/v2"
	"strings"
	"testing"

	"mpistuck/inspect/diagnose"
	"mpistuck/internal/simulated"
)

func replies(stream []byte) (whole []Reply, failure error) {
	var assembler Assembler
	for line := range Lines(bytes.NewReader(stream)) {
		if line.Kind != More && line.Kind != Last {
			continue
		}
		var reply Reply
		if done, err := assembler.Add(line, &reply); err != nil {
			failure = err
		} else if done {
			whole = append(whole, reply)
		}
	}
	return whole, failure
}

func longFrame(t *testing.T) (patch, lines []byte) {
	patch = make([]byte, 5000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(patch)
	lines, err := Frame("n1", Reply{Kind: Sample, Patch: patch, Error: "\xff"})
	if err != nil {
		t.Fatal(err)
	}
	return patch, lines
}

func TestFramesPassThroughNoise(t *testing.T) {
	patch, lines := longFrame(t)
	stream := []byte("Welcome\n" + strings.Repeat("no line end ", 1000))
	for line := range bytes.Lines(lines) {
		if len(line) > 1024 {
			t.Errorf("srun would break a line of %d bytes", len(line))
		}
		stream = append(append(stream, bytes.TrimSpace(line)...), "\r\nYou have mail.\n0: "...)
	}
	if got, err := replies(stream); err != nil || len(got) != 1 || !bytes.Equal(got[0].Patch, patch) || got[0].Error != "\xff" {
		t.Errorf("got %d replies and %v", len(got), err)
	}
}

func TestAFrameThatLostALineIsRefused(t *testing.T) {
	_, lines := longFrame(t)
	_, rest, _ := bytes.Cut(lines, []byte("\n"))
	if got, err := replies(rest); len(got) > 0 || err == nil {
		t.Errorf("got %d replies and %v", len(got), err)
	}
}

func FuzzFrames(f *testing.F) {
	lines, _ := Frame("n1", Reply{Kind: Survey, Parts: []Part{{World: strings.Repeat("w", 200)}}})
	f.Add(lines)
	f.Fuzz(func(t *testing.T, stream []byte) {
		if got, _ := replies(stream); len(got) > bytes.Count(stream, []byte(" last ")) {
			t.Errorf("%d replies came from too few lines", len(got))
		}
		// The checksum would keep a fuzzer from what lies behind it.
		_ = decodeFrame(append([]byte{plain}, stream...), new(Reply))
		_ = decodeFrame(append([]byte{compressed}, stream...), new(Message))
	})
}

func FuzzPatches(f *testing.F) {
	var source Mirror
	first := source.Patch(simulated.Ring(3), nil)
	f.Add(first, source.Patch(simulated.Later(simulated.Mismatch(4, 1), 1), nil))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var mirror Mirror
		before, err := mirror.Apply(first)
		if err != nil {
			return
		}
		if s, err := mirror.Apply(second); err == nil && s.Job.Size < 1000 && RanksOf(s).Len() == len(s.Ranks) {
			s.Follow(before)
			if diagnose.Diagnose(s).Verdict == "" {
				t.Error("there is no verdict")
			}
		}
	})
}
