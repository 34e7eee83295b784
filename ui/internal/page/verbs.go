package page

import "mpistuck/inspect"

func (d Detail) verbs(inspect.Layer) []Line { return nil }
