// Package kernel reads what Linux itself knows of RDMA: the objects that RDMA netlink lists, the
// ports in sysfs, and the limits on a process's registrations.
package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"mpistuck/verbs/internal/words"
)

// Kind is a kind of Resource.
type Kind int

// The kinds of Resource.
const (
	QP Kind = iota
	CQ
	MR
	CMID
	SRQ
)

// Resource is an object that a process made. Fields that its kind lacks are zero.
type Resource struct {
	Kind   Kind
	Device string
	Port   int
	// Thread made it. It is 0 if that thread has ended, or is in another pid namespace.
	Thread int

	QPN, PeerQPN     uint32
	HasPSNs          bool
	SendPSN, RecvPSN uint32
	Type, State      string
	Size             uint64 // a CQ's entries, or an MR's bytes
	LKey, RKey       uint32 // given only with CAP_NET_ADMIN
	Local, Peer      string
}

// From <rdma/rdma_netlink.h>.
const (
	deviceService = 5 << 10 // RDMA_NL_NLDEV
	getDevices    = 1

	attrDeviceIndex = 1
	attrDeviceName  = 2
	attrPort        = 3
	attrQPN         = 21
	attrPeerQPN     = 22
	attrRecvPSN     = 23
	attrSendPSN     = 24
	attrType        = 26
	attrState       = 27
	attrPID         = 28
	attrKernelOwner = 29
	attrSource      = 33
	attrDestination = 34
	attrCQSize      = 37
	attrRKey        = 42
	attrLKey        = 43
	attrMRLength    = 45
)

// tables gives each kind's dump command, and the attribute that holds its entries.
var tables = [...]struct{ command, attribute uint16 }{
	QP: {10, 19}, CMID: {11, 30}, CQ: {12, 35}, MR: {13, 40}, SRQ: {23, 88},
}

// The kernel's enum rdma_cm_state. Its "connect" lasts from the request until the id is destroyed.
var cmStates = words.Names{
	0: "idle", 1: "resolving address", 2: "address resolved", 3: "resolving route", 4: "route resolved",
	5: "connecting or connected", 6: "disconnected", 7: "bound", 8: "listening", 9: "device removed", 10: "being destroyed",
}

// QPName names a QP on this node.
type QPName struct {
	Device string
	Port   int
	QPN    uint32
}

// Resources lists the objects of all processes, on every device. Unless only is nil, it asks for no
// other QPs than those. After an error it still returns what came.
func Resources(ctx context.Context, only []QPName) ([]Resource, error) {
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, fmt.Errorf("RDMA netlink: %w", err)
	}
	defer func() { _ = conn.Close() }()
	if limit, has := ctx.Deadline(); has { // with time to hand over what came
		_ = conn.SetDeadline(limit.Add(-time.Until(limit) / 4))
	}
	return resourcesThrough(conn, only)
}

func resourcesThrough(conn *netlink.Conn, only []QPName) ([]Resource, error) {
	devices, first := ask(conn, getDevices, netlink.Dump, nil)
	var resources []Resource
	for _, message := range devices {
		found, err := resourcesOn(conn, message.Data, only)
		resources, first = append(resources, found...), cmp.Or(first, err)
	}
	if first != nil {
		first = fmt.Errorf("RDMA netlink: %w", first)
	}
	return resources, first
}

// ask gathers the pages of a reply, up to an error.
func ask(conn *netlink.Conn, command uint16, flags netlink.HeaderFlags, numbers map[uint16]uint32) (pages []netlink.Message, err error) {
	request := netlink.NewAttributeEncoder()
	for attribute, number := range numbers {
		request.Uint32(attribute, number)
	}
	attributes, err := request.Encode()
	if err == nil {
		_, err = conn.Send(netlink.Message{Header: netlink.Header{Type: netlink.HeaderType(deviceService | command), Flags: netlink.Request | flags}, Data: attributes})
	}
	if err != nil {
		return nil, err
	}
	for page, err := range conn.ReceiveIter() {
		if err != nil {
			return pages, err
		}
		pages = append(pages, page)
	}
	return pages, nil
}

func resourcesOn(conn *netlink.Conn, description []byte, only []QPName) (resources []Resource, first error) {
	index, name, err := parseDevice(description)
	if err != nil {
		return nil, err
	}
	for kind, table := range tables {
		var pages []netlink.Message
		if Kind(kind) == QP && only != nil {
			resources, err = someQPs(conn, index, name, only)
		} else {
			pages, err = ask(conn, table.command, netlink.Dump, map[uint16]uint32{attrDeviceIndex: index})
		}
		if Kind(kind) == SRQ && errors.Is(err, unix.EINVAL) {
			continue // before Linux 5.13
		}
		for _, page := range pages {
			var pageErr error
			resources, pageErr = parsePage(resources, page.Data, Resource{Kind: Kind(kind), Device: name})
			err = cmp.Or(err, pageErr)
		}
		if err != nil && first == nil {
			first = fmt.Errorf("%s: %w", name, err)
		}
	}
	return resources, first
}

// someQPs passes over those that the kernel does not know: they are gone, have no port yet, or were
// made through DEVX.
func someQPs(conn *netlink.Conn, index uint32, device string, names []QPName) (resources []Resource, err error) {
	for _, name := range names {
		if name.Device != device {
			continue
		}
		pages, err := ask(conn, tables[QP].command, 0, map[uint16]uint32{attrDeviceIndex: index, attrPort: uint32(max(name.Port, 1)), attrQPN: name.QPN})
		if err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EAGAIN) {
			return resources, err
		}
		for _, page := range pages {
			resource := Resource{Kind: QP, Device: device}
			if entry, err := netlink.NewAttributeDecoder(page.Data); err == nil && resource.parse(entry) {
				resources = append(resources, resource)
			}
		}
	}
	return resources, nil
}

func parseDevice(data []byte) (index uint32, name string, err error) {
	attributes, err := netlink.NewAttributeDecoder(data)
	if err != nil {
		return 0, "", err
	}
	for attributes.Next() {
		switch attributes.Type() {
		case attrDeviceIndex:
			index = attributes.Uint32()
		case attrDeviceName:
			name = attributes.String()
		}
	}
	return index, name, attributes.Err()
}

// parsePage appends a page's entries, each a filled-in copy of blank.
func parsePage(resources []Resource, data []byte, blank Resource) ([]Resource, error) {
	page, err := netlink.NewAttributeDecoder(data)
	if err != nil {
		return resources, err
	}
	for page.Next() {
		if page.Type() != tables[blank.Kind].attribute {
			continue
		}
		page.Nested(func(table *netlink.AttributeDecoder) error {
			for table.Next() {
				table.Nested(func(entry *netlink.AttributeDecoder) error {
					if resource := blank; resource.parse(entry) {
						resources = append(resources, resource)
					}
					return nil
				})
			}
			return nil
		})
	}
	return resources, page.Err()
}

// parse reports whether the entry is a process's, and not the kernel's own.
func (r *Resource) parse(entry *netlink.AttributeDecoder) bool {
	numbers := map[uint16]*uint32{
		attrQPN: &r.QPN, attrPeerQPN: &r.PeerQPN, attrRecvPSN: &r.RecvPSN, attrSendPSN: &r.SendPSN,
		attrLKey: &r.LKey, attrRKey: &r.RKey,
	}
	states := words.QPStates
	if r.Kind == CMID {
		states = cmStates
	}
	for entry.Next() {
		switch kind := entry.Type(); kind {
		case attrKernelOwner:
			return false
		case attrPID:
			r.Thread = int(entry.Uint32())
		case attrPort:
			r.Port = int(entry.Uint32())
		case attrType:
			r.Type = words.QPTypes.Of(uint32(entry.Uint8()))
		case attrState:
			r.State = states.Of(uint32(entry.Uint8()))
		case attrCQSize:
			r.Size = uint64(entry.Uint32())
		case attrMRLength:
			r.Size = entry.Uint64()
		case attrSource:
			r.Local = words.SocketAddress(entry.Bytes())
		case attrDestination:
			r.Peer = words.SocketAddress(entry.Bytes())
		default:
			if number := numbers[kind]; number != nil {
				*number = entry.Uint32()
				r.HasPSNs = r.HasPSNs || kind == attrSendPSN
			}
		}
	}
	return true
}
