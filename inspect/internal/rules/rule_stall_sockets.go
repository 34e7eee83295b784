package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waits"
	"mpistuck/inspect/internal/waits/system"
)

// stalledSockets names the TCP connection or the address beneath a stall between nodes.
func stalledSockets(a *analysis) {
	for i := range a.findings {
		f := finding{Finding: a.findings[i]}
		if (f.Kind == inspect.TransportStall || f.Kind == inspect.LibraryStall) && (a.describeBrokenSocket(&f) || a.describeSharedAddress(&f)) {
			a.amend(i, f)
		}
	}
}

func socketsOf(r *waits.Rank) []inspect.Socket {
	if r.Process == nil || r.Process.Sockets == nil {
		return nil
	}
	return r.Process.Sockets.List
}

func (a *analysis) describeBrokenSocket(f *finding) bool {
	for r := range a.Among(f.Culprits) {
		at := slices.IndexFunc(socketsOf(r), system.IsBroken)
		if at < 0 {
			continue
		}
		s := socketsOf(r)[at]
		detail := fmt.Sprintf("rank %d's TCP connection to %s gets no answer (%s)", r.Number, s.Remote, system.SocketState(s))
		used := a.interfaceOf(r.Host, s.Local)
		if used != "" {
			detail += ", on " + used
		}
		a.leadWithSocket(f, detail)
		f.show(r.Number, inspect.ProcessLayer, 0, "It is descriptor %d, from %s.", s.FD, s.Local)
		if f.Advice = "The connection was made, but its data is lost. Check that all nodes and switches have the same MTU, and any firewall."; s.State == "SYN_SENT" {
			f.Advice = "That address cannot be reached from there. Check the route and any firewall." + a.interfaceAdvice(r, used)
		}
		return true
	}
	return false
}

func (a *analysis) leadWithSocket(f *finding, detail string) {
	f.Cause, f.Summary = &inspect.Cause{What: "socket", Detail: detail}, strings.ToUpper(detail[:1])+detail[1:]+". "+f.Summary
}

func (a *analysis) interfaceOf(host, endpoint string) string {
	address, _ := netip.ParseAddrPort(endpoint)
	for _, node := range a.Nodes {
		for _, i := range node.Interfaces {
			if prefix, _ := netip.ParsePrefix(i.Prefix); node.Host == host && prefix.Addr() == address.Addr() {
				return i.Name
			}
		}
	}
	return ""
}

// owners counts the nodes that have each address, and each network.
func (a *analysis) owners() (addresses map[string]int, networks map[netip.Prefix]int) {
	addresses, networks = map[string]int{}, map[netip.Prefix]int{}
	for _, node := range a.Nodes {
		for _, i := range node.Interfaces {
			prefix, _ := netip.ParsePrefix(i.Prefix)
			addresses[i.Prefix]++
			networks[prefix.Masked()]++
		}
	}
	return addresses, networks
}

// describeSharedAddress is for Open MPI's TCP transport, which tries every interface, a container bridge too.
func (a *analysis) describeSharedAddress(f *finding) bool {
	addresses, _ := a.owners()
	for r := range a.Among(f.Culprits) {
		listens := slices.ContainsFunc(socketsOf(r), func(s inspect.Socket) bool { return s.State == "LISTEN" })
		if !listens || !strings.HasPrefix(r.Process.Library, "Open MPI") || r.Verbs != nil && len(r.Verbs.QPs) > 0 ||
			slices.ContainsFunc(r.Process.Settings, func(s inspect.Setting) bool { return strings.HasPrefix(s.Name, "OMPI_MCA_btl_tcp_if_") }) {
			continue
		}
		for _, node := range a.Nodes {
			if at := slices.IndexFunc(node.Interfaces, func(i inspect.Interface) bool { return addresses[i.Prefix] > 1 }); node.Host == r.Host && at >= 0 {
				shared := node.Interfaces[at]
				address, _, _ := strings.Cut(shared.Prefix, "/")
				a.leadWithSocket(f, fmt.Sprintf("the TCP transport of Open MPI may have chosen %s on %s, which %d nodes have, so that a rank connects to its own node", address, shared.Name, addresses[shared.Prefix]))
				f.Advice = "Keep MPI off that interface." + a.interfaceAdvice(r, shared.Name)
				return true
			}
		}
	}
	return false
}

// interfaceAdvice names another interface on which every node has an address of its own.
func (a *analysis) interfaceAdvice(r *waits.Rank, bad string) string {
	addresses, networks := a.owners()
	for _, node := range a.Nodes {
		for _, i := range node.Interfaces {
			if prefix, _ := netip.ParsePrefix(i.Prefix); node.Host != r.Host || i.Name == bad || addresses[i.Prefix] > 1 || networks[prefix.Masked()] < len(a.Nodes) {
				continue
			}
			if strings.HasPrefix(r.Process.Library, "Open MPI") {
				return fmt.Sprintf(` All nodes have %s: try "--mca btl_tcp_if_include %[1]s".`, i.Name)
			}
			return fmt.Sprintf(" All nodes have %s: try UCX_NET_DEVICES=%[1]s, or FI_TCP_IFACE=%[1]s.", i.Name)
		}
	}
	return ""
}
