package report

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"mpistuck/inspect"
	"mpistuck/inspect/diagnose"
	"mpistuck/internal/simulated"
)

func written(t *testing.T, format string, s *inspect.Snapshot, only ...int) string {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, format, s, diagnose.Diagnose(s), Options{Ranks: inspect.NewRankSet(only...)}); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func decoded(t *testing.T, text string) (value map[string]any) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// wantWithin checks that the report has all that want has. It may have more fields.
func wantWithin(t *testing.T, path string, got, want any) {
	t.Helper()
	object, isObject := got.(map[string]any)
	list, isList := got.([]any)
	if fields, is := want.(map[string]any); is && isObject {
		for name, value := range fields {
			wantWithin(t, path+"."+name, object[name], value)
		}
	} else if items, is := want.([]any); is && isList && len(items) == len(list) {
		for i := range items {
			wantWithin(t, path+"[]", list[i], items[i])
		}
	} else if !reflect.DeepEqual(got, want) {
		t.Errorf("%s is %v, not %v", path, got, want)
	}
}

// Scripts are written against these names. None may be renamed or removed.
func TestJSONContract(t *testing.T) {
	s := simulated.Ring(4)
	s.Job.Size, s.Unreachable = 5, []inspect.Unreachable{{Host: "n07", Ranks: inspect.NewRankSet(4), Why: "it timed out"}}
	r := &s.Ranks[1]
	r.State, r.Threads[0].Wchan, r.Verbs.CQs[0].Armed, r.Verbs.QPs[0].Sends.Outstanding = inspect.Stopped, "do_signal_stop", true, 4
	r.Unobserved = []inspect.Unobserved{{What: "kernel stack", Why: "only root may read it"}}
	wantWithin(t, "", decoded(t, written(t, "json", s, 1)), decoded(t, `{
		"schema": 1, "job": {"id": "48213", "size": 5}, "unreachable": [{"host": "n07", "why": "it timed out"}],
		"ranks": [{
			"rank": 1, "host": "n0000", "pid": 1001, "state": "T",
			"call": {"name": "MPI_Recv", "file": "solve.c", "line": 40},
			"progress": {"turns": 18231},
			"requests": [{"op": "recv", "peer": 2, "tag": 7}],
			"threads": [{"tid": 1001, "wchan": "do_signal_stop", "frames": [{}, {}, {}, {}, {}, {"function": "main", "file": "solve.c", "line": 300}]}],
			"verbs": {
				"qps": [{"qpn": 17, "state": "RTS", "outstanding_sends": 4, "outstanding_recvs": 64}],
				"cqs": [{"armed": true}], "mrs": [{"address": "0x7f0000", "length": 8192}], "cm_ids": []
			},
			"unobserved": [{"what": "kernel stack", "why": "only root may read it"}]
		}]
	}`))

	d := inspect.Diagnosis{Verdict: inspect.Stuck, Findings: []inspect.Finding{{
		Kind: inspect.LostWakeup, Proven: true, Culprits: inspect.NewRankSet(1), Blocked: inspect.NewRankSet(0, 2, 3),
		Summary: "It sleeps.", Evidence: []inspect.Evidence{{Text: "CQ 1 is armed."}}, Remedies: []inspect.Remedy{{Action: inspect.WakeCQ, Rank: 1}},
	}}}
	var out strings.Builder
	if err := Write(&out, "json", s, d, Options{}); err != nil {
		t.Fatal(err)
	}
	wantWithin(t, "", decoded(t, out.String()), decoded(t, `{"verdict": "stuck", "ranks": [{}, {}, {}, {}], "findings": [{
		"kind": "lost-wakeup", "certainty": "proven", "culprits": [1], "blocked": [0, 2, 3],
		"summary": "It sleeps.", "evidence": ["CQ 1 is armed."], "remedies": [{"action": "wake-cq"}]
	}]}`))
}

func TestJSONTellsUnknownFromEmpty(t *testing.T) {
	wantWithin(t, "", decoded(t, written(t, "json", &inspect.Snapshot{})), decoded(t, `{"findings": [], "ranks": [], "unreachable": []}`))
	s := simulated.Ring(2)
	s.Ranks[0].MPI.Requests, s.Ranks[1].MPI, s.Ranks[1].Verbs = nil, nil, nil
	wantWithin(t, "", decoded(t, written(t, "json", s)), decoded(t, `{"ranks": [{"requests": []}, {"requests": null, "mpi": null, "verbs": null}]}`))
}

func TestTheManualNamesEveryFieldOfARank(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/reports.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, object := range []any{jsonHead{}, jsonFinding{}, jsonRank{}, jsonThread{}, jsonRequest{}} {
		for _, field := range reflect.VisibleFields(reflect.TypeOf(object)) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && !bytes.Contains(manual, []byte("`"+name+"`")) {
				t.Errorf("docs/reports.md does not name the field %q of %T", name, object)
			}
		}
	}
}

func TestTextIsAPageWithTheAnswerFirst(t *testing.T) {
	text := written(t, "text", simulated.Mismatch(10_000, 77))
	lines := strings.Split(text, "\n")
	if !strings.HasPrefix(text, "STUCK: ") || !strings.HasPrefix(lines[4], "1. collective-mismatch on rank 77 (proven)") || len(lines) > 120 {
		t.Errorf("the report has %d lines:\n%s", len(lines), text)
	}
	if !strings.Contains(text, "Rank 77: pid 1077 on n0001") || strings.ContainsFunc(text, func(r rune) bool { return r > '~' }) {
		t.Errorf("the report lacks the culprit, or is not ASCII:\n%s", text)
	}
}

func TestGraphvizLoadsTheGraph(t *testing.T) {
	for _, s := range []*inspect.Snapshot{simulated.Ring(3), simulated.Poison(simulated.Ring(3))} {
		dot := exec.Command("dot", "-Tplain")
		dot.Stdin = strings.NewReader(written(t, "dot", s))
		out, err := dot.CombinedOutput()
		if text := string(out); err != nil || !strings.HasPrefix(text, "graph ") || strings.Count(text, "\nnode ") != 3 || !strings.Contains(text, "\nedge n2 n0 ") {
			t.Errorf("dot (from Graphviz): %v\n%s", err, out)
		}
	}
}

func TestFolded(t *testing.T) {
	const inside = ";ompi_coll_step;ompi_request_wait;opal_progress "
	if got, want := written(t, "folded", simulated.Mismatch(8, 2)), "main;checkpoint;MPI_Barrier"+inside+"1\nmain;residual;MPI_Allreduce"+inside+"7\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
	if got := written(t, "folded", simulated.Poison(simulated.Ring(2))); strings.Count(got, ";") != 5 || strings.Count(got, "\n") != 1 {
		t.Errorf("a name has split a frame or a line: %s", got)
	}
}

func TestNoFormatPassesOnAControlCharacter(t *testing.T) {
	s := simulated.Poison(simulated.Mismatch(4, 2))
	for _, format := range Formats {
		if text := written(t, format, s); !strings.Contains(text, "owned") || !utf8.ValidString(text) ||
			strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%s: %q", format, text)
		}
	}
}

func TestAFailedWriteIsReported(t *testing.T) {
	reader, closed := io.Pipe()
	_ = reader.Close()
	for _, format := range Formats {
		if err := Write(closed, format, simulated.Ring(2), inspect.Diagnosis{}, Options{}); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%s: %v", format, err)
		}
	}
}
