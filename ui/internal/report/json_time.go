package report

import "mpistuck/inspect"

type jsonStage struct {
	Ranks string `json:"ranks"`
	Call  string `json:"call,omitempty"`
	jsonPlace
	Collectives *int64 `json:"collectives,omitempty"`
	Messages    *int64 `json:"messages,omitempty"`
	Counter     string `json:"loop_variable,omitempty"`
	Iteration   *int64 `json:"iteration,omitempty"`
}

func stage(s inspect.Stage) jsonStage {
	return jsonStage{s.Ranks.String(), s.Call, place(s.Site), known(s.Collectives >= 0, s.Collectives), known(s.Messages >= 0, s.Messages), s.Counter, known(s.Counter != "", s.Iteration)}
}

type jsonProfile struct {
	Seconds   float64     `json:"seconds"`
	Samples   int         `json:"samples"`
	InMPI     float64     `json:"mpi_share"`
	Queued    float64     `json:"descheduled_share"`
	Throttled float64     `json:"throttled_share"`
	Disk      float64     `json:"disk_share"`
	Places    []jsonShare `json:"places"`
	NotFinite []string    `json:"not_finite,omitempty"`
}

type jsonShare struct {
	Share float64 `json:"share"`
	Call  string  `json:"call,omitempty"`
	jsonPlace
}

func (r report) profile(p *inspect.Profile) *jsonProfile {
	if p == nil {
		return nil
	}
	return &jsonProfile{p.Span.Seconds(), p.Samples, p.InMPI, p.Queued, p.Throttled, p.Disk, each(p.Places, func(at inspect.Place) jsonShare {
		call, site := r.Stacks[at.Stack].MPICall()
		return jsonShare{at.Share, call, place(site)}
	}), each(p.NotFinite, func(v inspect.NotFinite) string { return v.Name })}
}
