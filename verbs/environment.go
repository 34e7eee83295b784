package verbs

import (
	"cmp"
	"slices"
	"strings"
)

// HoldVariable, set to 1 in a rank's environment, has the probe hold a registration that fails for
// lack of resources and retry it, instead of returning the failure.
const HoldVariable = "MPISTUCK_HOLD_FAILED_REGISTRATIONS"

// ForceCost is what the user gives up with ForceEnvironment.
const ForceCost = "UCX now uses its plain verbs transports, whose work requests can be seen. " +
	"On NVIDIA (Mellanox) adapters that costs latency and message rate, " +
	"and without the DC transport a large job needs more QPs and memory."

// ForceEnvironment returns the NAME=value settings that keep a job's RDMA traffic on calls which
// the probe sees. getenv reads the settings that the job would otherwise have.
func ForceEnvironment(getenv func(string) string) []string {
	return []string{
		"UCX_TLS=" + visibleTransports(getenv("UCX_TLS")),
		// Objects made through DEVX never pass through libibverbs.
		"UCX_IB_MLX5_DEVX=n",
	}
}

// visibleTransports rewrites a UCX_TLS list so that it selects none of the mlx5 transports, and
// keeps the user's other choices, such as those for shared memory and GPUs.
func visibleTransports(list string) string {
	// UCX keeps a transport for setting up connections, unless that is denied too.
	const bypassing = "rc_mlx5,dc_mlx5,ud_mlx5,ud_mlx5:aux,gga_mlx5,rc_gda"
	if list == "" || list == "all" {
		return "^" + bypassing
	}
	if strings.HasPrefix(list, "^") {
		return list + "," + bypassing
	}
	var kept []string
	for name := range strings.SplitSeq(list, ",") {
		names := []string{name}
		switch base, _, _ := strings.Cut(name, ":"); strings.TrimPrefix(base, `\`) {
		case "gga", "gga_mlx5", "rc_gda":
			names = nil
		case "ib", "rc", "rc_x", "rc_mlx5", "dc", "dc_x", "dc_mlx5":
			names = []string{"rc_verbs", "ud_verbs"} // RC connects through UD
		case "ud", "ud_x", "ud_mlx5":
			names = []string{"ud_verbs"}
		}
		for _, name := range names {
			if !slices.Contains(kept, name) {
				kept = append(kept, name)
			}
		}
	}
	return cmp.Or(strings.Join(kept, ","), "rc_verbs,ud_verbs")
}
