package kernel

import (
	"io"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/mdlayher/netlink"
	"github.com/mdlayher/netlink/nltest"
	"golang.org/x/sys/unix"
)

// qpPage is a reply that lists a process's QP and one of the kernel's own.
func qpPage(t testing.TB) []byte {
	page := netlink.NewAttributeEncoder()
	page.Nested(tables[QP].attribute, func(table *netlink.AttributeEncoder) error {
		table.Nested(20, func(entry *netlink.AttributeEncoder) error {
			for kind, value := range map[uint16]uint32{attrQPN: 17, attrPeerQPN: 18, attrSendPSN: 5, attrPort: 1, attrPID: 42} {
				entry.Uint32(kind, value)
			}
			entry.Uint8(attrType, 2)
			entry.Uint8(attrState, 6)
			return nil
		})
		table.Nested(20, func(entry *netlink.AttributeEncoder) error {
			entry.String(attrKernelOwner, "ib_core")
			return nil
		})
		return nil
	})
	data, err := page.Encode()
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestAPageGivesTheObjectsOfProcesses(t *testing.T) {
	got, err := parsePage(nil, qpPage(t), Resource{Kind: QP, Device: "rxe0"})
	want := []Resource{{Kind: QP, Device: "rxe0", Port: 1, Thread: 42, QPN: 17, PeerQPN: 18, HasPSNs: true, SendPSN: 5, Type: "RC", State: "ERR"}}
	if diff := cmp.Diff(want, got); diff != "" || err != nil {
		t.Errorf("error %v; -want +got:\n%s", err, diff)
	}
}

func FuzzNetlinkReply(f *testing.F) {
	page := qpPage(f)
	f.Add(page, uint8(QP))
	f.Add(page[:len(page)/2], uint8(QP))
	f.Fuzz(func(t *testing.T, data []byte, kind uint8) {
		_, _, _ = parseDevice(data)
		const smallestEntry = 4
		if resources, _ := parsePage(nil, data, Resource{Kind: Kind(int(kind) % len(tables))}); len(resources) > len(data)/smallestEntry {
			t.Errorf("%d bytes gave %d objects", len(data), len(resources))
		}
	})
}

// The kernel here is a mock. The guest's tests ask a real one.
func TestOnlyTheJobsQPsAreAskedForAndWhatCameIsKept(t *testing.T) {
	device := netlink.NewAttributeEncoder()
	device.String(attrDeviceName, "rxe0")
	description, _ := device.Encode()
	conn := nltest.Dial(func(requests []netlink.Message) ([]netlink.Message, error) {
		if len(requests) == 0 {
			return nil, io.EOF
		}
		switch asked := requests[0]; uint16(asked.Header.Type) &^ deviceService {
		case getDevices:
			return []netlink.Message{{Data: description}}, nil
		case tables[QP].command:
			if asked.Header.Flags&netlink.Dump != 0 {
				t.Error("it asks for every QP")
			}
			return []netlink.Message{{Data: asked.Data}}, nil
		}
		return nltest.Error(int(unix.EIO), requests)
	})
	got, err := resourcesThrough(conn, []QPName{{"rxe0", 1, 17}, {"rxe1", 1, 18}})
	if diff := cmp.Diff([]Resource{{Kind: QP, Device: "rxe0", Port: 1, QPN: 17}}, got); diff != "" || err == nil {
		t.Errorf("error %v; -want +got:\n%s", err, diff)
	}
}

func TestWhatEFAAndIrdmaLack(t *testing.T) {
	d := Devices{fstest.MapFS{"rdmap16s27/device/vendor": {Data: []byte("0x1d0f\n")}, "rocep1s0/device/vendor": {Data: []byte("0x8086\n")}}}
	if d.HasRC("rdmap16s27") || !d.HasRC("rocep1s0") || d.MovesPSNs("rocep1s0") || !d.MovesPSNs("rxe0") {
		t.Error("the devices are not told apart")
	}
}
