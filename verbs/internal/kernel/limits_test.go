package kernel

import (
	"path"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"mpistuck/inspect"
)

func TestOnlyDevicesWithALimitHaveABudget(t *testing.T) {
	got := parseBudgets("rxe1 hca_handle=max hca_object=max\nrxe10 hca_handle=max hca_object=40\n",
		"rxe1 hca_handle=1 hca_object=2\nrxe10 hca_handle=3 hca_object=39\n")
	want := []inspect.CgroupBudget{{Device: "rxe10", Objects: 39, MaxObjects: 40, Handles: 3, MaxHandles: inspect.Unlimited}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func FuzzCgroupFiles(f *testing.F) {
	f.Add("rxe0 hca_handle=2 hca_object=40\n", "rxe0 hca_handle=1 hca_object=-1\n", "0::/job/step\n")
	f.Add("", "", "4:rdma,cpu:/../outside\n")
	f.Fuzz(func(t *testing.T, limits, uses, membership string) {
		for _, budget := range parseBudgets(limits, uses) {
			if budget.Objects < 0 || budget.Handles < 0 {
				t.Errorf("got %+v", budget)
			}
		}
		if top, place := rdmaCgroup("/cgroup", membership); top != "" && !strings.HasPrefix(path.Join(top, place)+"/", "/cgroup/") {
			t.Errorf("%q leads out of the hierarchy, to %q", membership, place)
		}
	})
}
