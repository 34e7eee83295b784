package ranks

import "mpistuck/inspect"

type actorState struct{}

// Actor returns the way to act on the job.
func (j *Job) Actor() inspect.Actor { return nil }
