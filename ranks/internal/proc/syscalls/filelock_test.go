package syscalls

import "testing"

func TestTheHolderOfAFileLock(t *testing.T) {
	const table = `1: FLOCK  ADVISORY  WRITE 10 fe:00:77 0 EOF
1: -> FLOCK  ADVISORY  WRITE 11 fe:00:77 0 EOF
1:  -> FLOCK  ADVISORY  WRITE 12 fe:00:77 0 EOF
2: POSIX  ADVISORY  READ 20 fe:00:177 0 99
2: -> POSIX  ADVISORY  WRITE 12 fe:00:177 50 60
3: OFDLCK ADVISORY  WRITE -1 00:1a:5 0 EOF
3: -> POSIX  ADVISORY  WRITE 13 00:1a:5 0 EOF
4: ->
`
	for _, c := range []struct {
		waiter int
		inode  string
		want   int
	}{{11, "77", 10}, {11, "", 10}, {12, "77", 10}, {12, "177", 20}, {11, "7", 0}, {10, "77", 0}, {13, "5", -1}} {
		if got := holderIn(table, c.waiter, c.inode); got != c.want {
			t.Errorf("process %d on inode %q waits for %d, want %d", c.waiter, c.inode, got, c.want)
		}
	}
}
