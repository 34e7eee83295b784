package diagnose

import "mpistuck/inspect"

type verbsWaits struct{}

func (a *analysis) readVerbsWaits() {}

func (a *analysis) proveVerbsWait(*proof, node, *rankState, *inspect.Thread) bool { return false }

func verbsFaults(*analysis) {}

func verbsNotes(*analysis) {}
