package resources

import (
	"cmp"
	"errors"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"

	"mpistuck/inspect"
)

var tcpStates = strings.Fields("UNKNOWN ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT LAST_ACK LISTEN CLOSING")

// Sockets returns a process's TCP sockets, with their queues.
func Sockets(pid int) (*inspect.Sockets, error) {
	const most = 64
	owned, err := socketInodes(pid)
	if err != nil || len(owned) == 0 {
		return &inspect.Sockets{}, err
	}
	// The tables under a process are those of its own network namespace.
	tables, err := procfs.NewFS(folder(pid))
	if err != nil {
		return nil, err
	}
	var list []inspect.Socket
	for _, read := range []func() (procfs.NetTCP, error){tables.NetTCP, tables.NetTCP6} { //nolint:staticcheck // netlink would show our namespace
		table, err := read()
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, s := range table {
			if fd, mine := owned[s.Inode]; mine {
				list = append(list, inspect.Socket{
					FD: fd, Local: endpoint(s.LocalAddr, s.LocalPort), Remote: endpoint(s.RemAddr, s.RemPort),
					State: tcpStates[s.St%uint64(len(tcpStates))], Unsent: s.TxQueue, Unread: s.RxQueue,
				})
			}
		}
	}
	slices.SortFunc(list, func(a, b inspect.Socket) int {
		return cmp.Or(cmp.Compare(b.Unsent+b.Unread, a.Unsent+a.Unread), a.FD-b.FD)
	})
	return &inspect.Sockets{List: list[:min(len(list), most)], Omitted: max(0, len(list)-most)}, nil
}

func endpoint(address net.IP, port uint64) string {
	if port == 0 {
		return ""
	}
	return net.JoinHostPort(address.String(), strconv.FormatUint(port, 10))
}

func socketInodes(pid int) (map[uint64]int, error) {
	descriptors, err := os.ReadDir(folder(pid) + "/fd")
	owned := map[uint64]int{}
	for _, entry := range descriptors {
		target, _ := os.Readlink(folder(pid) + "/fd/" + entry.Name())
		if inode, isSocket := strings.CutPrefix(target, "socket:["); isSocket {
			number, _ := strconv.ParseUint(strings.TrimSuffix(inode, "]"), 10, 64)
			owned[number], _ = strconv.Atoi(entry.Name())
		}
	}
	return owned, err
}
