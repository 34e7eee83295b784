package report

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"
	"unicode/utf16"

	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

// The JSON has types of its own, so that a change to the Snapshot cannot break a script.
// A nil list under omitzero was not observed; an empty one means "none".

const schema = 1

type jsonHead struct {
	Schema        int               `json:"schema"`
	Job           jsonJob           `json:"job"`
	Time          time.Time         `json:"time"`
	Watched       float64           `json:"watched_seconds"`
	Verdict       inspect.Verdict   `json:"verdict"`
	Findings      []jsonFinding     `json:"findings"`
	Waiting       []int             `json:"waiting"`
	Waits         []jsonWait        `json:"waits"`
	Stages        []jsonStage       `json:"least_advanced_first,omitempty"`
	Unreachable   []jsonUnreachable `json:"unreachable"`
	Communicators []jsonComm        `json:"communicators,omitempty"`
	Nodes         []jsonNode        `json:"nodes"`
}

type jsonJob struct {
	ID       string `json:"id"`
	Size     int    `json:"size"`
	Program  string `json:"program,omitempty"`
	User     string `json:"user,omitempty"`
	Launcher string `json:"launcher,omitempty"`
	Ended    bool   `json:"ended"`
}

type jsonFinding struct {
	Kind      inspect.Kind `json:"kind"`
	Certainty string       `json:"certainty"`
	Culprits  []int        `json:"culprits"`
	Blocked   []int        `json:"blocked"`
	Summary   string       `json:"summary"`
	Evidence  []string     `json:"evidence"`
	Sites     []jsonSite   `json:"sites"`
	Advice    string       `json:"advice,omitempty"`
	Remedies  []jsonRemedy `json:"remedies"`
	Cause     *jsonCause   `json:"cause,omitempty"`
	Origin    *jsonOrigin  `json:"origin,omitempty"`
}

type jsonOrigin struct {
	Ranks []int `json:"ranks"`
	jsonPlace
	API     string `json:"api,omitempty"`
	Skipped bool   `json:"skipped,omitempty"`
}

type jsonCause struct {
	What   string `json:"what"`
	Detail string `json:"detail"`
}

type jsonSite struct {
	Ranks []int  `json:"ranks"`
	Call  string `json:"call,omitempty"`
	jsonPlace
}

type jsonRemedy struct {
	Action inspect.Action `json:"action"`
	Rank   int            `json:"rank"`
	Object uint64         `json:"object,omitempty"`
}

// jsonWait has its sets as text, since N waits for N ranks would otherwise take N² numbers.
type jsonWait struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Needs string `json:"needs"`
	What  string `json:"what"`
}

type jsonUnreachable struct {
	Host  string `json:"host"`
	Ranks []int  `json:"ranks"`
	Why   string `json:"why"`
}

type jsonComm struct {
	ID      string           `json:"id"`
	Kind    inspect.CommKind `json:"kind"`
	Name    string           `json:"name,omitempty"`
	Origin  string           `json:"made_by,omitempty"`
	Members string           `json:"members"`
	Side    string           `json:"first_group,omitempty"`
	Foreign bool             `json:"foreign,omitempty"`
	jsonPlace
}

type jsonPlace struct {
	Function string `json:"function,omitempty"`
	File     string `json:"file,omitempty"`
	Path     string `json:"path,omitempty"`
	Line     int    `json:"line,omitempty"`
}

// json writes the ranks one at a time, since all of a large job's would not fit in memory as text.
func (r report) json() error {
	head, err := marshal(r.head(), "")
	if err != nil {
		return err
	}
	r.printf("%s,\n  \"ranks\": [", bytes.TrimSuffix(head, []byte("\n}")))
	separator, differences, owners := "", page.Differ(r.Snapshot), r.QPOwners()
	for rank := range r.chosen() {
		text, err := marshal(r.rank(rank, differences, owners), "    ")
		if err != nil {
			return err
		}
		r.printf("%s\n    %s", separator, text)
		separator = ","
	}
	r.printf("\n  ]\n}\n")
	return nil
}

// marshal gives plain ASCII, because encoding/json lets through controls that a terminal obeys.
func marshal(value any, indent string) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(indent, "  ")
	if err := encoder.Encode(value); err != nil {
		return nil, fmt.Errorf("writing JSON: %w", err)
	}
	ascii := make([]byte, 0, text.Len())
	for _, r := range string(bytes.TrimSpace(text.Bytes())) {
		if r < 0x7f {
			ascii = append(ascii, byte(r))
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			ascii = fmt.Appendf(ascii, `\u%04x`, unit)
		}
	}
	return ascii, nil
}

func (r report) head() jsonHead {
	job, d := r.Job, r.diagnosis
	return jsonHead{
		Schema: schema, Job: jsonJob{job.ID, job.Size, job.Program, job.User, job.Launcher, job.Ended},
		Time: r.Time.UTC().Truncate(time.Millisecond), Watched: seconds(r.Watched),
		Verdict: d.Verdict, Findings: each(d.Findings, r.findingJSON), Stages: each(r.diagnosis.Stages, stage), Waiting: numbers(d.Waiting), Waits: each(d.Waits, wait),
		Unreachable: each(r.Unreachable, func(u inspect.Unreachable) jsonUnreachable {
			return jsonUnreachable{u.Host, numbers(u.Ranks), u.Why}
		}),
		Communicators: each(slices.Sorted(maps.Keys(r.Comms)), func(id inspect.CommID) jsonComm {
			c := r.Comms[id]
			return jsonComm{hex(id), c.Kind, c.Name, c.Origin, c.Members.String(), c.Side.String(), c.Foreign, place(c.Site)}
		}),
		Nodes: each(r.Nodes, node),
	}
}

func (r report) findingJSON(f inspect.Finding) jsonFinding {
	var origin *jsonOrigin
	if o := f.Origin; o != nil {
		if origin = (&jsonOrigin{numbers(o.Ranks), place(o.Frame), o.API, o.Skipped}); o.Frame.IsScript() {
			origin.API = page.API(o, r.source(o.Frame))
		}
	}
	return jsonFinding{
		Kind: f.Kind, Certainty: f.Certainty(), Culprits: numbers(f.Culprits), Blocked: numbers(f.Blocked),
		Summary: f.Summary, Advice: f.Advice, Cause: (*jsonCause)(f.Cause), Origin: origin,
		Evidence: each(f.Evidence, func(e inspect.Evidence) string { return e.Text }),
		Sites:    each(f.Sites, func(s inspect.Site) jsonSite { return jsonSite{numbers(s.Ranks), s.Call, place(s.Frame)} }),
		Remedies: each(f.Remedies, func(r inspect.Remedy) jsonRemedy { return jsonRemedy{r.Action, r.Rank, r.Object} }),
	}
}

func wait(w inspect.Wait) jsonWait {
	needs := "all"
	if w.Any {
		needs = "any"
	}
	return jsonWait{w.From.String(), w.To.String(), needs, w.What}
}

func place(f inspect.Frame) jsonPlace {
	p := jsonPlace{Path: f.File, Line: f.Line}
	if f != (inspect.Frame{}) {
		p.Function = f.Name()
	}
	if f.File != "" {
		p.File = path.Base(f.File)
	}
	return p
}

// each converts a list, and never returns nil.
func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

// known returns the value if it was observed, and otherwise nil, which leaves its field out.
func known[T any](observed bool, value T) *T {
	if !observed {
		return nil
	}
	return &value
}

func numbers(set inspect.RankSet) []int { return slices.AppendSeq([]int{}, set.All()) }

func seconds(d time.Duration) float64 { return float64(d.Milliseconds()) / 1000 }

func age(r *inspect.Rank, moment inspect.Stamp) *float64 {
	return known(moment != 0, seconds(r.Age(moment)))
}

// hex writes a 64-bit value as a string, since many JSON readers would round the number.
func hex[N ~uint64 | ~uint32](n N) string { return fmt.Sprintf("%#x", uint64(n)) }
