package report

import "mpistuck/inspect"

type jsonNode struct {
	Host string `json:"host"`
}

type jsonVerbs struct {
	Completions uint64 `json:"completions"`
}

func node(n inspect.Node) jsonNode { return jsonNode{n.Host} }

func verbs(rank *inspect.Rank) *jsonVerbs {
	if rank.Verbs == nil {
		return nil
	}
	return &jsonVerbs{rank.Verbs.Completions}
}
