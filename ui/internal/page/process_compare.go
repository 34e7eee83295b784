package page

import (
	"cmp"
	"maps"
	"slices"

	"mpistuck/inspect"
)

// Unset stands for the value of a setting that a rank does not have.
const Unset = "(unset)"

// Alternative is a value that some other ranks have.
type Alternative struct {
	Value string
	Ranks inspect.RankSet
}

// Differences holds a job's ranks by their libraries, settings and variables.
type Differences struct {
	libraries values
	setups    []*setup
	variables map[variableKey]values
}

// values is who has which value.
type values map[string]inspect.RankSet

// setup is the ranks that have the same settings.
type setup struct {
	settings []inspect.Setting
	ranks    inspect.RankSet
}

// variableKey leaves out the line, so that ranks in different branches of a function are compared.
// depth tells the activations of a recursive one apart, from the outermost.
type variableKey struct {
	file, function, name string
	depth                int
}

func extend(set inspect.RankSet, rank int) inspect.RankSet {
	if n := len(set); n > 0 && rank <= set[n-1].Last+1 {
		set[n-1].Last = rank
		return set
	}
	return append(set, inspect.Span{First: rank, Last: rank})
}

// Differ sorts all ranks, in time linear in their number.
func Differ(s *inspect.Snapshot) *Differences {
	d := &Differences{libraries: values{}, variables: map[variableKey]values{}}
	var library string
	var last *inspect.Process
	for i := range s.Ranks {
		p, rank := s.Ranks[i].Process, s.Ranks[i].Rank
		if p == nil {
			continue
		}
		if last == nil || last.Library != p.Library || last.LibraryPath != p.LibraryPath {
			last, library = p, libraryName(p)
		}
		if p.LibraryPath != "" {
			d.libraries[library] = extend(d.libraries[library], rank)
		}
		d.addSettings(p.Settings, rank)
		d.addVariables(p.Variables, rank)
	}
	return d
}

func libraryName(p *inspect.Process) string {
	if p.Library == "" {
		return p.LibraryPath
	}
	return p.Library + " (" + p.LibraryPath + ")"
}

func (d *Differences) addSettings(settings []inspect.Setting, rank int) {
	// A setting that is another on every rank, such as a device's number, must not cost N².
	const mostSetups = 64
	at := slices.IndexFunc(d.setups, func(s *setup) bool { return slices.Equal(s.settings, settings) })
	if settings == nil || at < 0 && len(d.setups) == mostSetups {
		return
	}
	if at < 0 {
		at, d.setups = len(d.setups), append(d.setups, &setup{settings: settings})
	}
	d.setups[at].ranks = extend(d.setups[at].ranks, rank)
}

func keyOf(frames []inspect.FrameVariables, index int, name string) variableKey {
	f := &frames[index]
	key := variableKey{file: f.Frame.File, function: f.Frame.Function, name: name}
	for _, outer := range frames[index+1:] {
		if outer.Frame.Function == key.function {
			key.depth++
		}
	}
	return key
}

func (d *Differences) addVariables(frames []inspect.FrameVariables, rank int) {
	for i := range frames {
		for _, v := range frames[i].Variables {
			if v.Address || v.Value == "" {
				continue
			}
			key := keyOf(frames, i, v.Name)
			if d.variables[key] == nil {
				d.variables[key] = values{}
			}
			d.variables[key][v.Value] = extend(d.variables[key][v.Value], rank)
		}
	}
}

// besides returns the other values, the commonest first.
func (v values) besides(own string) []Alternative {
	const most = 8
	var list []Alternative
	for value, ranks := range v {
		if value != own {
			list = append(list, Alternative{value, ranks})
		}
	}
	slices.SortFunc(list, func(a, b Alternative) int {
		return cmp.Or(b.Ranks.Len()-a.Ranks.Len(), a.Ranks[0].First-b.Ranks[0].First)
	})
	return list[:min(len(list), most)]
}

// Comparison is one rank beside the others.
type Comparison struct {
	all *Differences
	own *inspect.Process
}

// Of returns the comparison for a rank, which must have a Process.
func (d *Differences) Of(r *inspect.Rank) Comparison { return Comparison{d, r.Process} }

// Library returns the other MPI libraries in the job.
func (c Comparison) Library() []Alternative { return c.all.libraries.besides(libraryName(c.own)) }

// Variable returns the other values of a variable in one of the rank's frames, on the ranks whose
// variables were read.
func (c Comparison) Variable(frame int, v inspect.Variable) []Alternative {
	if v.Address || v.Value == "" {
		return nil
	}
	return c.all.variables[keyOf(c.own.Variables, frame, v.Name)].besides(v.Value)
}

// ComparedSetting is a setting, with its other values in the job.
type ComparedSetting struct {
	inspect.Setting
	Elsewhere []Alternative
}

// Settings returns by name the rank's settings, and as Unset those that only others have.
func (c Comparison) Settings() []ComparedSetting {
	if c.own.Settings == nil {
		return nil
	}
	names := map[string]bool{}
	for _, s := range append(slices.Clip(c.all.setups), &setup{settings: c.own.Settings}) {
		for _, setting := range s.settings {
			names[setting.Name] = true
		}
	}
	compared := []ComparedSetting{}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		own, others := valueOf(c.own.Settings, name), values{}
		for _, s := range c.all.setups {
			if value := valueOf(s.settings, name); value != own {
				others[value] = others[value].Union(s.ranks)
			}
		}
		compared = append(compared, ComparedSetting{inspect.Setting{Name: name, Value: own}, others.besides(own)})
	}
	return compared
}

func valueOf(settings []inspect.Setting, name string) string {
	if at := slices.IndexFunc(settings, func(s inspect.Setting) bool { return s.Name == name }); at >= 0 {
		return settings[at].Value
	}
	return Unset
}
