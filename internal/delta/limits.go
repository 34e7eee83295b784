package delta

import (
	"errors"
	"fmt"
	"reflect"

	"mpistuck/inspect"
)

// The limits on what a patch may claim. docs/trace-format.md states them.
const (
	LargestSnapshot = 1 << 30 // in memory
	longestString   = 64 << 10
	mostRanks       = 1 << 21
)

// The errors of a patch that cannot be used.
var (
	ErrMalformed = errors.New("its contents are malformed")
	ErrTooLarge  = errors.New("past the limit")
	ErrHeavy     = fmt.Errorf("it claims a snapshot whose size is %w of %d MiB", ErrTooLarge, LargestSnapshot>>20)
)

// TooLarge is the error for a claim that is past a limit. what has a verb for the claimed number.
func TooLarge(what string, claimed, limit uint64) error {
	return fmt.Errorf("it claims %s, which is %w of %d", fmt.Sprintf(what, claimed), ErrTooLarge, limit)
}

// Check holds a Snapshot to the limits, and to what the diagnosis and the views take for granted.
func Check(s *inspect.Snapshot) error {
	if s.Job.Size > mostRanks {
		return TooLarge("a job of %d ranks", uint64(s.Job.Size), mostRanks)
	}
	previous := -1
	for i := range s.Ranks {
		switch rank := s.Ranks[i].Rank; {
		case rank <= previous:
			return ErrMalformed
		case rank >= mostRanks:
			return TooLarge("rank %d", uint64(rank), mostRanks)
		}
		previous = s.Ranks[i].Rank
	}
	if s.Job.Size < 0 {
		return ErrMalformed
	}
	return Weigh(s)
}

// Weigh holds any part of a Snapshot to the limit on its size.
func Weigh(part any) error { return new(scales).weigh(reflect.ValueOf(part)) }

// scales sum the bytes of a value as if none of its parts were shared, since that is what a reader
// of all of it has to go through.
type scales uint64

var rankSetType = reflect.TypeFor[inspect.RankSet]()

func (s *scales) weigh(v reflect.Value) (err error) {
	switch v.Kind() {
	case reflect.String:
		*s += scales(v.Len() / 4) // mostly paths, which are shared in a live Snapshot too
	case reflect.Pointer:
		if !v.IsNil() {
			*s += scales(v.Type().Elem().Size())
			err = s.weigh(v.Elem())
		}
	case reflect.Struct:
		for _, f := range structFields[v.Type()] {
			if err := s.weigh(v.Field(f.index)); err != nil {
				return err
			}
		}
	case reflect.Slice, reflect.Array:
		if v.Type() == rankSetType {
			set, _ := reflect.TypeAssert[inspect.RankSet](v)
			err = checkSet(set)
		}
		for i := 0; i < v.Len() && err == nil; i++ {
			*s += scales(v.Type().Elem().Size())
			err = s.weigh(v.Index(i))
		}
	case reflect.Map:
		for entry := v.MapRange(); err == nil && entry.Next(); {
			*s += scales(v.Type().Key().Size() + v.Type().Elem().Size())
			err = errors.Join(s.weigh(entry.Key()), s.weigh(entry.Value()))
		}
	}
	if *s > LargestSnapshot {
		return ErrHeavy
	}
	return err
}

func checkSet(set inspect.RankSet) error {
	previous := -1
	for _, span := range set {
		switch {
		case span.First <= previous || span.Last < span.First:
			return ErrMalformed
		case span.Last >= mostRanks:
			return TooLarge("rank %d", uint64(span.Last), mostRanks)
		}
		previous = span.Last
	}
	return nil
}
