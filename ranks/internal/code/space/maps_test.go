package space

import (
	"slices"
	"testing"
)

const exampleMaps = `1000-2000 r--p 00000000 fe:00 12                         /opt/my app/a.out (deleted)
2000-3000 r-xp 00001000 fe:00 12                         /opt/my app/a.out (deleted)
3000-4000 rw-p 00002000 fe:00 12                         /opt/my app/a.out (deleted)
5000-6000 rwxp 00000000 00:00 0 
7000-8000 r-xp 00000000 00:00 0                          [vdso]
`

func TestParseMaps(t *testing.T) {
	want := []mapping{
		{fileKey{"fe:00", 12, "/opt/my app/a.out"}, 0x2000, 0x3000, 0x1000, 0x1000},
		{fileKey{"00:00", 0, ""}, 0x5000, 0x6000, 0, 0x5000},
		{fileKey{"00:00", 0, vdso}, 0x7000, 0x8000, 0, 0x7000},
	}
	if got := parseMaps([]byte(exampleMaps)); !slices.Equal(got, want) {
		t.Errorf("got %+v", got)
	}
}

func FuzzMaps(f *testing.F) {
	f.Add([]byte(exampleMaps + exampleMaps))
	f.Fuzz(func(t *testing.T, text []byte) {
		s := Space{mappings: parseMaps(text)}
		for i, m := range s.mappings {
			if s.find(m.start) != i || s.find(m.end-1) != i {
				t.Errorf("mapping %d of %+v cannot be found", i, s.mappings)
			}
		}
	})
}
