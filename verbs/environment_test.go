package verbs

import "testing"

func TestForcingVerbsKeepsTheUsersOtherTransports(t *testing.T) {
	for given, want := range map[string]string{
		"":                       "^rc_mlx5,dc_mlx5,ud_mlx5,ud_mlx5:aux,gga_mlx5,rc_gda",
		"all":                    "^rc_mlx5,dc_mlx5,ud_mlx5,ud_mlx5:aux,gga_mlx5,rc_gda",
		"^tcp":                   "^tcp,rc_mlx5,dc_mlx5,ud_mlx5,ud_mlx5:aux,gga_mlx5,rc_gda",
		"dc_x,sm,cuda_copy":      "rc_verbs,ud_verbs,sm,cuda_copy",
		"rc,ud,self":             "rc_verbs,ud_verbs,self",
		"gga,rc_gda,ud_x:aux,sm": "ud_verbs,sm",
		"tcp,self":               "tcp,self",
	} {
		if got := ForceEnvironment(func(string) string { return given })[0]; got != "UCX_TLS="+want {
			t.Errorf("UCX_TLS=%s became %s, want %s", given, got, want)
		}
	}
}
