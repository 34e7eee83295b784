// Package ucx reads the tag matching of UCX's workers from a rank's memory. UCX installs no headers for
// that, so its structs are recognised by their shape, and each reading is checked against their invariants.
package ucx

import (
	"regexp"
	"strings"

	"mpistuck/ranks/internal/code/space"
)

// Finder remembers where one rank's workers are. The zero value is ready.
type Finder struct{ workers []worker }

// worker is a ucp_worker, and its ucp_tag_match.
type worker struct{ address, matching uint64 }

// ucp_tag_match, with the sizes of the buckets of its two tables.
const (
	toPostedTable     = 24
	toSequence        = 32
	toUnexpectedList  = 48
	toUnexpectedTable = 64
	postedBucket      = 24
	unexpectedBucket  = 16
	buckets           = 1024
)

func bucketOf(tag uint64) uint64 {
	const prime = 1021
	return uint64(uint32(tag)%prime ^ uint32(tag>>32)%prime)
}

// Read returns nil if the rank has no worker that can be read.
func (f *Finder) Read(view space.View, memory *space.Memory) *Queues {
	stale := len(f.workers) == 0
	for _, w := range f.workers {
		stale = stale || !isMatching(memory, w.matching)
	}
	if stale {
		f.workers = findWorkers(view, memory)
	}
	if len(f.workers) == 0 {
		return nil
	}
	q := &Queues{memory: memory, workers: f.workers}
	for _, w := range f.workers {
		q.read(w)
	}
	return q
}

// workerPath is a worker's in UCX's virtual file system, which it keeps whether or not that is mounted.
var workerPath = regexp.MustCompile(`/ucp/context/[^/\x00]+/worker/[^/\x00]+\x00`)

// findWorkers goes through that file system's hash table of objects, which UCX has had since 1.11.
func findWorkers(view space.View, m *space.Memory) (found []worker) {
	const contextSize, nodeSize, mostBuckets, workerReach = 384, 256, 1 << 20, 16 << 10
	context := view.Space.Library(func(path string) bool { return strings.Contains(path, "/libucs.so") }).Variable("ucs_vfs_obj_context")
	for table := context; context != 0 && table < context+contextSize; table += 8 {
		size, used, keys, nodes := m.Number(table, 4), m.Number(table+4, 4), m.Number(table+24, 8), m.Number(table+32, 8)
		if size == 0 || size > mostBuckets || size&(size-1) != 0 || used == 0 || used > size || keys == 0 || nodes == 0 {
			continue
		}
		node := make([]byte, nodeSize)
		for i := range size {
			const toObject = 16
			flags, object, at := m.Number(m.Number(table+16, 8)+i/16*4, 4)>>(i%16*2)&3, m.Number(keys+8*i, 8), m.Number(nodes+8*i, 8)
			if flags != 0 || m.Number(at+toObject, 8) != object || !m.Read(at, node) || !workerPath.Match(node) {
				continue
			}
			for matching := object; matching < object+workerReach; matching += 8 {
				if isMatching(m, matching) {
					found = append(found, worker{object, matching})
					break
				}
			}
		}
	}
	return found
}

// isMatching goes by the two tables. Most of their buckets are empty, and such a one points at itself.
func isMatching(m *space.Memory, at uint64) bool {
	const sampled = 32
	posted, unexpected, empty := m.Number(at+toPostedTable, 8), m.Number(at+toUnexpectedTable, 8), 0
	if first := m.Number(at+toUnexpectedList+8, 8); posted == 0 || unexpected == 0 || m.Number(at+8, 8) == 0 || first == 0 {
		return false
	}
	for i := uint64(buckets - sampled); i < buckets; i++ {
		if a, b := posted+i*postedBucket, unexpected+i*unexpectedBucket; m.Number(a+8, 8) == a && m.Number(b, 8) == b && m.Number(b+8, 8) == b {
			empty++
		}
	}
	return empty > 0
}
