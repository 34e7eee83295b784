// Package kernel reads what Linux itself knows of RDMA: the objects that RDMA netlink lists, the
// ports in sysfs, and the limits on a process's registrations.
package kernel

import (
	"context"
	"errors"
	"fmt"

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

// Resources lists the objects of all processes, on every device.
func Resources(ctx context.Context) ([]Resource, error) {
	conn, err := netlink.Dial(unix.NETLINK_RDMA, nil)
	if err != nil {
		return nil, fmt.Errorf("RDMA netlink: %w", err)
	}
	defer func() { _ = conn.Close() }()
	if limit, has := ctx.Deadline(); has {
		_ = conn.SetDeadline(limit)
	}
	devices, err := dump(conn, getDevices, nil)
	var resources []Resource
	for _, message := range devices {
		var found []Resource
		if found, err = resourcesOn(conn, message.Data); err != nil {
			break
		}
		resources = append(resources, found...)
	}
	if err != nil {
		return nil, fmt.Errorf("RDMA netlink: %w", err)
	}
	return resources, nil
}

// dump gathers all the pages of a reply.
func dump(conn *netlink.Conn, command uint16, attributes []byte) ([]netlink.Message, error) {
	header := netlink.Header{Type: netlink.HeaderType(deviceService | command), Flags: netlink.Request | netlink.Dump}
	return conn.Execute(netlink.Message{Header: header, Data: attributes})
}

func resourcesOn(conn *netlink.Conn, description []byte) ([]Resource, error) {
	index, name, err := parseDevice(description)
	if err != nil {
		return nil, err
	}
	request := netlink.NewAttributeEncoder()
	request.Uint32(attrDeviceIndex, index)
	attributes, err := request.Encode()
	if err != nil {
		return nil, err
	}
	var resources []Resource
	for kind, table := range tables {
		pages, err := dump(conn, table.command, attributes)
		if Kind(kind) == SRQ && errors.Is(err, unix.EINVAL) {
			continue // before Linux 5.13
		}
		for i := 0; i < len(pages) && err == nil; i++ {
			resources, err = parsePage(resources, pages[i].Data, Resource{Kind: Kind(kind), Device: name})
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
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
		return nil, err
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
