package node

import "mpistuck/inspect"

type tape struct{}

func (m *member) readHistory(bool) inspect.History { return inspect.History{} }

func gatherHistory([]reading) inspect.History { return inspect.History{} }
