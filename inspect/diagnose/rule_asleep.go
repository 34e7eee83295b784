package diagnose

import "mpistuck/inspect"

func sleepingEngines(*analysis) {}

func (a *analysis) proveSleepingEngine(*proof, node, *rankState, *inspect.Thread) bool { return false }
