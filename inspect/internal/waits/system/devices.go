package system

import (
	"regexp"
	"slices"
	"strings"

	"mpistuck/inspect"
	"mpistuck/inspect/internal/waitgraph"
	"mpistuck/inspect/internal/waits"
)

var (
	// gpuWait matches the calls of CUDA, HIP, NCCL and RCCL that are documented to block.
	gpuWait = regexp.MustCompile(`^((cu|cuda|hip)((Device|Thread|Ctx|Stream|Event)Synchronize|Memcpy(2D|3D|DtoH|HtoD|Peer)?|Free|MemFree)(_v\d|_pt[sd][sz])*|nccl[A-Z]\w+)$`)
	// pmiWait matches those of PMI and PMIx that wait for other ranks.
	pmiWait = regexp.MustCompile(`^(PMIx_(Fence|Get|Connect|Disconnect|Lookup|Init|Finalize|Spawn)|PMI2?_(Barrier|KVS_Fence|KVS_Get|Init|Finalize))$`)
)

func outermost(stack inspect.Stack, name *regexp.Regexp) string {
	for _, f := range slices.Backward(stack.Frames) {
		if f.Function != "" && strings.ContainsRune("chnP", rune(f.Function[0])) && name.MatchString(f.Function) {
			return f.Function
		}
	}
	return ""
}

// device is for a thread that waits for a GPU. The runtimes spin there by default.
func device(r *waits.Rank, t *inspect.Thread) (Cause, *waitgraph.Party) {
	call := outermost(r.Stack(t), gpuWait)
	if call == "" {
		return Cause{}, nil
	}
	c := Cause{What: "gpu", Does: "waits for a GPU in " + call}
	if r.Process != nil && len(r.Process.GPUs) > 0 {
		c.Does += ", with " + strings.Join(r.Process.GPUs, ", ") + " open"
	}
	return c, nil
}

func launcher(r *waits.Rank, t *inspect.Thread) (Cause, *waitgraph.Party) {
	if call := outermost(r.Stack(t), pmiWait); call != "" && t.Trend.InState > 0 {
		return Cause{What: "launcher", Does: "waits for the other ranks through its launcher, in " + call}, nil
	}
	return Cause{}, nil
}
