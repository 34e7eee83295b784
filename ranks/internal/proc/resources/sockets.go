package resources

import (
	"cmp"
	"encoding/hex"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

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
	table, err := TCPTable(pid)
	if err != nil {
		return nil, err
	}
	var list []inspect.Socket
	for inode, fd := range owned {
		if s, isTCP := table[inode]; isTCP {
			s.FD = fd
			list = append(list, s)
		}
	}
	slices.SortFunc(list, func(a, b inspect.Socket) int {
		return cmp.Or(cmp.Compare(b.Unsent+b.Unread, a.Unsent+a.Unread), a.FD-b.FD)
	})
	return &inspect.Sockets{List: list[:min(len(list), most)], Omitted: max(0, len(list)-most)}, nil
}

// TCPTable returns the sockets of a process's network namespace by inode. Netlink would show ours, and
// procfs leaves the retransmissions out.
func TCPTable(pid int) (map[uint64]inspect.Socket, error) {
	table := map[uint64]inspect.Socket{}
	for _, name := range []string{"tcp", "tcp6"} {
		text, err := os.ReadFile(folder(pid) + "/net/" + name)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for line := range strings.Lines(string(text)) {
			f := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == ':' })
			if len(f) < 14 || f[0] == "sl" {
				continue
			}
			number := func(field, base int) uint64 { n, _ := strconv.ParseUint(f[field], base, 64); return n }
			table[number(13, 10)] = inspect.Socket{
				Local: endpoint(f[1], number(2, 16)), Remote: endpoint(f[3], number(4, 16)), State: tcpStates[number(5, 16)%uint64(len(tcpStates))],
				Unsent: number(6, 16), Unread: number(7, 16), Retries: int(max(number(10, 16), number(12, 10))),
			}
		}
	}
	return table, nil
}

// endpoint takes an address as /proc writes it, in words of the machine's byte order.
func endpoint(digits string, port uint64) string {
	raw, _ := hex.DecodeString(digits)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, valid := netip.AddrFromSlice(raw)
	if port == 0 || !valid {
		return ""
	}
	return netip.AddrPortFrom(address.Unmap(), uint16(port)).String()
}

// Interfaces lists this node's addresses, other than loopback and link-local ones.
func Interfaces() (list []inspect.Interface) {
	const most = 32
	all, _ := net.Interfaces()
	for _, i := range all {
		addresses, _ := i.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && prefix.Addr().IsGlobalUnicast() && i.Flags&net.FlagUp != 0 && len(list) < most {
				list = append(list, inspect.Interface{Name: i.Name, Prefix: prefix.String()})
			}
		}
	}
	return list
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
