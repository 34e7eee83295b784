package report

import "mpistuck/inspect"

type jsonProcess struct{}

func processJSON(*inspect.Rank) *jsonProcess { return nil }
