package page

import (
	"regexp"
	"slices"
	"strings"

	"mpistuck/inspect"
)

var scriptCall = regexp.MustCompile(`[\pL_][\pL\d_]*(\.[\pL_][\pL\d_]*)+\(`)

// API names the library call at an origin. Much of what a script calls is compiled and has no frame
// with a name, so there the line's own words are taken: the call with the frame's name, or else the first
// that may be a communicator's.
func API(o *inspect.OwnLine, source Source) string {
	text, _ := source.line(o.Frame.Line)
	text, _, _ = strings.Cut(text, "#")
	calls := scriptCall.FindAllString(text, -1)
	if !o.Frame.IsScript() || len(calls) == 0 {
		return o.API
	}
	method := func(call string) string { return strings.ToLower(call[strings.LastIndex(call, ".")+1 : len(call)-1]) }
	at := slices.IndexFunc(calls, func(call string) bool { return method(call) == strings.ToLower(strings.TrimPrefix(o.API, "MPI_")) })
	if at < 0 {
		at = slices.IndexFunc(calls, func(call string) bool { return communicates.MatchString(method(call)) })
	}
	if at < 0 && !strings.HasPrefix(o.API, "MPI_") && o.API != "" {
		return o.API
	}
	return strings.TrimSuffix(calls[max(at, 0)], "(")
}

var communicates = regexp.MustCompile(`send|recv|probe|bcast|reduce|gather|scatter|alltoall|barrier|scan|wait|test`)

// Origin says which line of the user's to open.
func Origin(o *inspect.OwnLine, source Source) Line {
	line := Item(Good.Of("Your line: "), Strong.Of(o.Frame.Place()), Plain.Of(when(o.Frame.Line > 0 && o.Frame.Function != "", " in "+o.Frame.Function)))
	if api := API(o, source); api != "" {
		line = line.Then(Plain.Of(", "), Accent.Of(api))
	}
	line = line.Then(Plain.Ofs(", %s %s", map[bool]string{true: "left out by", false: "on"}[o.Skipped], o.Ranks.Phrase()))
	line.Site = o.Frame
	return line
}
