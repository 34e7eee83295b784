package report

import (
	"mpistuck/inspect"
	"mpistuck/ui/internal/page"
)

type jsonProcess struct {
	Library        *jsonLibrary         `json:"mpi_library,omitempty"`
	Settings       []jsonSetting        `json:"settings,omitzero"`
	Files          []jsonBlockedFile    `json:"blocked_files,omitempty"`
	Sockets        []jsonSocket         `json:"tcp_sockets,omitzero"`
	OmittedSockets int                  `json:"tcp_sockets_omitted,omitempty"`
	Variables      []jsonFrameVariables `json:"variables,omitzero"`
	Python         []jsonPythonThread   `json:"python,omitzero"`
	GIL            int                  `json:"gil_holder,omitempty"`
	Awaits         []jsonAwaited        `json:"awaits,omitempty"`
	Unexpected     []jsonMessage        `json:"unexpected_messages,omitzero"`
}

// jsonAlternative is a value that other ranks have.
type jsonAlternative struct {
	Value string `json:"value"`
	Ranks string `json:"ranks"`
}

type jsonLibrary struct {
	Name    string            `json:"name,omitempty"`
	Path    string            `json:"path"`
	Differs []jsonAlternative `json:"differs,omitempty"`
}

type jsonSetting struct {
	Name    string            `json:"name"`
	Value   string            `json:"value"`
	Differs []jsonAlternative `json:"differs,omitempty"`
}

type jsonBlockedFile struct {
	TID        int    `json:"tid"`
	Path       string `json:"path"`
	Mount      string `json:"mount,omitempty"`
	Filesystem string `json:"filesystem,omitempty"`
	Source     string `json:"source,omitempty"`
}

type jsonSocket struct {
	FD      int    `json:"fd"`
	Local   string `json:"local"`
	Remote  string `json:"remote,omitempty"`
	State   string `json:"state"`
	Unsent  uint64 `json:"unsent_bytes"`
	Unread  uint64 `json:"unread_bytes"`
	Retries int    `json:"retransmissions,omitempty"`
}

type jsonFrameVariables struct {
	TID int `json:"tid"`
	jsonPlace
	Variables []jsonVariable `json:"variables"`
}

type jsonVariable struct {
	Name     string            `json:"name"`
	Type     string            `json:"type"`
	Value    string            `json:"value,omitempty"`
	Argument bool              `json:"argument,omitempty"`
	Differs  []jsonAlternative `json:"differs,omitempty"`
}

type jsonPythonThread struct {
	TID    int         `json:"tid,omitempty"`
	Frames []jsonPlace `json:"frames"`
}

// jsonAwaited has -1 for any peer or tag.
type jsonAwaited struct {
	TID      int        `json:"tid"`
	Op       inspect.Op `json:"op"`
	Peer     *int       `json:"peer,omitempty"`
	Root     *int       `json:"root,omitempty"`
	Tag      *int       `json:"tag,omitempty"`
	Comm     string     `json:"communicator"`
	Matched  bool       `json:"matched,omitempty"`
	Partners string     `json:"partners,omitempty"`
}

type jsonMessage struct {
	From  int    `json:"from"`
	Tag   int    `json:"tag"`
	Comm  string `json:"communicator"`
	Count int    `json:"count"`
}

func (r report) process(rank *inspect.Rank, differences *page.Differences) *jsonProcess {
	p := rank.Process
	if p == nil {
		return nil
	}
	others := differences.Of(rank)
	out := &jsonProcess{
		Library: known(p.LibraryPath != "", jsonLibrary{p.Library, p.LibraryPath, alternatives(others.Library())}),
		Files:   each(p.Files, func(f inspect.BlockedFile) jsonBlockedFile { return jsonBlockedFile(f) }),
		Awaits:  r.awaits(p.Calls), Variables: variables(p.Variables, others), GIL: p.GIL,
	}
	if p.Settings != nil {
		out.Settings = each(others.Settings(), func(s page.ComparedSetting) jsonSetting {
			return jsonSetting{s.Name, s.Value, alternatives(s.Elsewhere)}
		})
	}
	if p.Sockets != nil {
		out.Sockets, out.OmittedSockets = each(p.Sockets.List, func(s inspect.Socket) jsonSocket { return jsonSocket(s) }), p.Sockets.Omitted
	}
	if p.Python != nil {
		out.Python = each(p.Python, func(t inspect.PythonThread) jsonPythonThread { return jsonPythonThread{t.TID, each(t.Frames, place)} })
	}
	if p.QueuesRead {
		out.Unexpected = each(p.Unexpected, func(m inspect.Message) jsonMessage { return jsonMessage{m.From, m.Tag, r.CommName(m.Comm), m.Count} })
	}
	return out
}

func alternatives(list []page.Alternative) []jsonAlternative {
	return each(list, func(a page.Alternative) jsonAlternative { return jsonAlternative{a.Value, a.Ranks.String()} })
}

func variables(frames []inspect.FrameVariables, others page.Comparison) []jsonFrameVariables {
	var out []jsonFrameVariables
	for i, f := range frames {
		out = append(out, jsonFrameVariables{f.TID, place(f.Frame), each(f.Variables, func(v inspect.Variable) jsonVariable {
			return jsonVariable{v.Name, v.Type, v.Value, v.Argument, alternatives(others.Variable(i, v))}
		})})
	}
	return out
}

func (r report) awaits(calls []inspect.SeenCall) []jsonAwaited {
	var out []jsonAwaited
	for _, c := range calls {
		for _, a := range c.Awaits {
			message := a.Op != inspect.Collective
			out = append(out, jsonAwaited{
				c.TID, a.Op, known(message, a.Peer), known(!message && a.Peer >= 0, a.Peer), known(message, a.Tag),
				r.CommName(a.Comm), a.Matched, a.Partners.String(),
			})
		}
	}
	return out
}
