package discover

import (
	"slices"

	"mpistuck/inspect"
)

// Whole makes the jobs of this machine whole: it joins those with the same World, and then adds to each
// the worlds that it has spawned here.
func Whole(jobs []*Job) (whole []*Job) {
	for _, job := range Join(jobs) {
		at := slices.IndexFunc(whole, func(other *Job) bool {
			return other.ID == job.ID && other.PID == job.PID && other.Local && job.Local && IsLauncher(job.Launcher)
		})
		if at < 0 {
			whole = append(whole, job)
		} else {
			whole[at].addWorld(job)
		}
	}
	return whole
}

func (j *Job) addWorld(spawned *Job) {
	for rank, start := range j.Starts {
		if start.World.Size == 0 {
			start.World.Size = j.Size
			j.Starts[rank] = start
		}
	}
	for rank, p := range spawned.Members {
		start := spawned.Starts[rank]
		start.World = inspect.World{First: j.Size, Size: spawned.Size}
		j.Members[j.Size+rank], j.Starts[j.Size+rank] = p, start
	}
	j.Size += spawned.Size
	j.Expected = inspect.RankSet{{Last: j.Size - 1}}
}
