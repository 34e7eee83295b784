// Package words turns the numbers of the verbs ABI into what a person reads.
package words

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"strconv"

	"golang.org/x/sys/unix"
)

// Names gives the words for the values of an enumeration.
type Names map[uint32]string

// Of returns the word for a value, or the number if there is none.
func (n Names) Of(value uint32) string {
	if name, known := n[value]; known {
		return name
	}
	return "unknown (" + strconv.FormatUint(uint64(value), 10) + ")"
}

// The enumerations of libibverbs and librdmacm. The kernel has the same QP types and states.
var (
	QPTypes  = Names{2: "RC", 3: "UC", 4: "UD", 8: "raw packet", 9: "XRC send", 10: "XRC receive", 0xf0: "DCI", 0xf1: "DCT", 0xff: "driver"}
	QPStates = Names{0: "RESET", 1: "INIT", 2: "RTR", 3: "RTS", 4: "SQD", 5: "SQE", 6: "ERR"}
	Opcodes  = Names{
		0: "RDMA write", 1: "RDMA write with immediate", 2: "send", 3: "send with immediate", 4: "RDMA read",
		5: "compare and swap", 6: "fetch and add", 7: "local invalidate", 8: "bind memory window",
		9: "send with invalidate", 10: "segmented send", 11: "driver's own", 14: "flush", 15: "atomic write",
	}
	AsyncEvents = Names{
		0: "CQ overrun", 1: "QP fatal error", 2: "QP request error", 3: "QP access error",
		4: "communication established", 5: "send queue drained", 6: "path migrated", 7: "path migration failed",
		14: "SRQ error", 15: "SRQ limit reached", 16: "last WQE reached",
	}
	CMEvents = Names{
		0: "ADDR_RESOLVED", 1: "ADDR_ERROR", 2: "ROUTE_RESOLVED", 3: "ROUTE_ERROR", 4: "CONNECT_REQUEST",
		5: "CONNECT_RESPONSE", 6: "CONNECT_ERROR", 7: "UNREACHABLE", 8: "REJECTED", 9: "ESTABLISHED",
		10: "DISCONNECTED", 11: "DEVICE_REMOVAL", 12: "MULTICAST_JOIN", 13: "MULTICAST_ERROR",
		14: "ADDR_CHANGE", 15: "TIMEWAIT_EXIT",
	}
)

// HasRemote reports whether a request with that opcode names an address on the peer.
func HasRemote(opcode uint32) bool {
	return opcode <= 1 || 4 <= opcode && opcode <= 6 || opcode == 14 || opcode == 15
}

// Flushed is the status of a request that was cancelled because its QP had failed.
const Flushed = 5

var statuses = map[uint32][2]string{
	1:       {"local length error", "the message is longer than the receive buffer, or than the port allows"},
	2:       {"local QP operation error", "the request does not fit the QP's type or limits"},
	4:       {"local protection error", "the buffer lies outside the registration that its key names, or that was deregistered"},
	Flushed: {"flushed", "the QP was already in the error state"},
	6:       {"memory window bind error", "the window's registration does not allow the binding"},
	7:       {"bad response", "the peer answered with an unexpected opcode"},
	8:       {"local access error", "an incoming write named memory that it may not use"},
	9:       {"remote invalid request", "the peer's QP does not allow the operation, or its receive buffer is too short"},
	10:      {"remote access error", "the remote key or address is wrong, or the peer deregistered that memory"},
	11:      {"remote operation error", "the peer could not carry the request out, often for a bad receive buffer"},
	12:      {"transport retries exceeded", "the peer did not answer: its process or QP is gone, or the network drops the packets"},
	13:      {"receiver-not-ready retries exceeded", "the peer had no receive posted"},
	16:      {"remote abort", "the peer gave the operation up"},
	19:      {"fatal error", "the device failed"},
	20:      {"response timed out", "the peer did not answer in time"},
	21:      {"general error", "the device gave no reason; see the vendor's code and the kernel's log"},
}

// Status names a completion's error, and says what it usually comes from.
func Status(status uint32) (name, meaning string) {
	if known, found := statuses[status]; found {
		return known[0], known[1]
	}
	return fmt.Sprintf("status %d", status), ""
}

// Access lists a registration's rights.
func Access(flags uint32) []string {
	var rights []string
	for bit, name := range []string{"local write", "remote write", "remote read", "remote atomic", "window bind", "zero based", "on demand"} {
		if flags>>bit&1 != 0 {
			rights = append(rights, name)
		}
	}
	return rights
}

// GID writes a GID as an IP address, which for RoCE it is.
func GID(gid [16]byte) string { return netip.AddrFrom16(gid).Unmap().String() }

// LID writes a LID so that it differs from a GID.
func LID(lid uint64) string { return "lid " + strconv.FormatUint(lid, 10) }

// SocketAddress writes a struct sockaddr. It gives "" for one that is unset.
func SocketAddress(raw []byte) string {
	if len(raw) < 24 {
		return ""
	}
	var address netip.Addr
	switch binary.NativeEndian.Uint16(raw) {
	case unix.AF_INET:
		address = netip.AddrFrom4([4]byte(raw[4:]))
	case unix.AF_INET6:
		address = netip.AddrFrom16([16]byte(raw[8:]))
	case unix.AF_IB:
		return GID([16]byte(raw[8:]))
	default:
		return ""
	}
	port := binary.BigEndian.Uint16(raw[2:])
	if address.IsUnspecified() && port == 0 {
		return ""
	}
	return netip.AddrPortFrom(address, port).String()
}
