package kernel

import (
	"cmp"
	"io/fs"
	"net/netip"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"mpistuck/inspect"
	"mpistuck/verbs/internal/words"
)

// Devices is the folder in sysfs that has one entry for each RDMA device.
type Devices struct{ fs.FS }

// NodeDevices returns this machine's. SYSFS_PATH moves sysfs, as it does for libibverbs.
func NodeDevices() Devices {
	return Devices{os.DirFS(cmp.Or(os.Getenv("SYSFS_PATH"), "/sys") + "/class/infiniband")}
}

func (d Devices) list(parts ...string) []string {
	entries, _ := fs.ReadDir(d.FS, path.Join(parts...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// text takes its parts as single names, since a device's name can come from a rank.
func (d Devices) text(parts ...string) string {
	content, _ := fs.ReadFile(d.FS, strings.Join(parts, "/"))
	return strings.TrimSpace(string(content))
}

// Names lists the devices.
func (d Devices) Names() []string { return d.list(".") }

// IsSoftRoCE reports whether the rxe driver runs the device, whose name its creator chose.
func (d Devices) IsSoftRoCE(device string) bool {
	return d.text(device, "node_desc") == "rxe" || strings.HasPrefix(device, "rxe")
}

// HasRC is false for Amazon's EFA, whose provider makes only datagram QPs.
func (d Devices) HasRC(device string) bool { return d.text(device, "device", "vendor") != "0x1d0f" }

// MovesPSNs is false for Intel's irdma, whose driver reports the numbers that a QP began with.
func (d Devices) MovesPSNs(device string) bool { return d.text(device, "device", "vendor") != "0x8086" }

// Ports returns the state and counters of every port.
func (d Devices) Ports() []inspect.Port {
	var ports []inspect.Port
	for _, device := range d.Names() {
		for _, name := range d.list(device, "ports") {
			number, err := strconv.Atoi(name)
			if err != nil {
				continue
			}
			folder := path.Join(device, "ports", name)
			ports = append(ports, inspect.Port{
				Device: device, Number: number, State: withoutNumber(d.text(folder, "state")),
				Physical: withoutNumber(d.text(folder, "phys_state")), LinkLayer: d.text(folder, "link_layer"),
				Rate: d.text(folder, "rate"), Counters: d.counters(folder),
			})
		}
	}
	return ports
}

// withoutNumber turns "4: ACTIVE" into "ACTIVE".
func withoutNumber(state string) string {
	return strings.TrimSpace(state[strings.IndexByte(state, ':')+1:])
}

func (d Devices) counters(port string) []inspect.Counter {
	var counters []inspect.Counter
	for _, group := range []string{"counters", "hw_counters"} {
		for _, name := range d.list(port, group) {
			if name == "lifespan" { // a setting: how long the driver caches the others
				continue
			}
			if value, err := strconv.ParseUint(d.text(port, group, name), 10, 64); err == nil && value > 0 {
				counters = append(counters, inspect.Counter{Name: name, Value: value, Trouble: countsTrouble(name)})
			}
		}
	}
	slices.SortFunc(counters, func(a, b inspect.Counter) int { return strings.Compare(a.Name, b.Name) })
	return counters
}

// Each driver names its own counters, so they are told apart by the words in them.
var troubleWords = strings.Fields("err discard drop retr rnr nak timeout duplicate out_of downed overrun")

func countsTrouble(name string) bool {
	name = strings.ToLower(name)
	return slices.ContainsFunc(troubleWords, func(word string) bool { return strings.Contains(name, word) })
}

// GID returns an entry of a port's GID table, or "".
func (d Devices) GID(device string, port, index int) string {
	gid, err := netip.ParseAddr(d.text(device, "ports", strconv.Itoa(port), "gids", strconv.Itoa(index)))
	if err != nil {
		return ""
	}
	return words.GID(gid.As16())
}

// LID returns a port's LID, or "".
func (d Devices) LID(device string, port int) string {
	lid, err := strconv.ParseUint(d.text(device, "ports", strconv.Itoa(port), "lid"), 0, 32)
	if err != nil || lid == 0 {
		return ""
	}
	return words.LID(lid)
}
