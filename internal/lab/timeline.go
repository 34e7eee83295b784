package lab

import (
	"encoding/json"
	"maps"
	"testing"
)

// Slice is a stretch of time in a timeline.
type Slice struct {
	Process, Name string
	Args          map[string]any // those of its beginning and of its end
}

// Timeline reads the slices of a Perfetto export. It fails the test on what a viewer would drop:
// slices that overlap on a thread, negative times, and ends or beginnings that stand alone.
func Timeline(t testing.TB, export []byte) (slices []Slice) {
	t.Helper()
	type event struct {
		Ph, Name string
		PID, TID int
		TS, Dur  float64
		ID2      struct{ Local int }
		Args     map[string]any
	}
	var file struct{ TraceEvents []event }
	if err := json.Unmarshal(export, &file); err != nil {
		t.Fatalf("the timeline is not JSON: %v", err)
	}
	const rounding = 0.0005
	processes, busyUntil, begun := map[int]string{}, map[int]float64{}, map[int]event{}
	for _, e := range file.TraceEvents {
		beginning, open := begun[e.ID2.Local]
		switch {
		case e.TS < 0 || e.Dur < 0 || e.Ph == "X" && e.TS+rounding < busyUntil[e.TID] || e.Ph == "e" && (!open || e.TS < beginning.TS) || e.Ph == "b" && open:
			t.Fatalf("the event %+v is out of place", e)
		case e.Name == "process_name":
			processes[e.PID], _ = e.Args["name"].(string)
		case e.Ph == "X":
			busyUntil[e.TID] = e.TS + e.Dur
			slices = append(slices, Slice{processes[e.PID], e.Name, e.Args})
		case e.Ph == "b":
			begun[e.ID2.Local] = e
		case e.Ph == "e":
			maps.Copy(beginning.Args, e.Args)
			slices = append(slices, Slice{processes[e.PID], e.Name, beginning.Args})
			delete(begun, e.ID2.Local)
		}
	}
	if len(begun) > 0 {
		t.Fatalf("%d slices never end", len(begun))
	}
	return slices
}
