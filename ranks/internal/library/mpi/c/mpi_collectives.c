// Collectives on communicators, windows and files.
#include "mpi_ops.h"

enum { ON_FILE = 1 };

// `count` and `type` name the arguments whose product must be the same on every rank, if any.
HOT int collective_inline(struct call *c) {
    const struct shape *s = c->shape;
    word handle = s->variant == ON_FILE ? c->a[s->comm] : handle_of(c->a[s->comm]);
    int root = s->root && (int)c->a[s->root] >= 0 ? (int)c->a[s->root] : PEER_NONE;
    uint16_t comm = comm_find(handle);
    // On an intercommunicator some ranks may pass anything for the datatype.
    bool sized = s->count && comm && comm_at(comm)->kind != COMM_INTER;
    struct envelope e =
        collective_begin(c, comm, root, sized ? bytes_of(c, s->count, s->type) : -1);
    set_envelope(&self.thread->own[0], &e);
    if (!s->request)
        return perform(c, WAIT_ALL, 1, 1);
    int result = perform(c, WAIT_UNMODELLED, 0, 0);
    if (result == 0)
        op_add_request(c, e);
    return result;
}

static int collective(struct call *c) {
    return collective_inline(c);
}

// The communicator is the last argument, and the non-blocking form adds a request.
#define COLLECTIVE(Blocking, Immediate, n, m, ...)                                                 \
    WRAP_BOTH(Blocking, n, collective, .comm = n, __VA_ARGS__)                                     \
    WRAP_BOTH(Immediate, m, collective, .comm = n, .request = m, __VA_ARGS__)

// The same, for those that programs make in their innermost loops.
#define HOT_COLLECTIVE(Blocking, Immediate, n, m, ...)                                             \
    WRAP_HOT(Blocking, n, collective_inline, .comm = n, __VA_ARGS__)                               \
    WRAP_LARGE(Blocking, n, collective, .comm = n, __VA_ARGS__)                                    \
    WRAP_BOTH(Immediate, m, collective, .comm = n, .request = m, __VA_ARGS__)

WRAP_HOT(Barrier, 1, collective_inline, .comm = 1)
WRAP(Ibarrier, 2, collective, .comm = 1, .request = 2)
HOT_COLLECTIVE(Bcast, Ibcast, 5, 6, .count = 2, .type = 3, .root = 4)
COLLECTIVE(Reduce, Ireduce, 7, 8, .count = 3, .type = 4, .root = 6)
HOT_COLLECTIVE(Allreduce, Iallreduce, 6, 7, .count = 3, .type = 4)
COLLECTIVE(Scan, Iscan, 6, 7, .count = 3, .type = 4)
COLLECTIVE(Exscan, Iexscan, 6, 7, .count = 3, .type = 4)
COLLECTIVE(Reduce_scatter, Ireduce_scatter, 6, 7)
COLLECTIVE(Reduce_scatter_block, Ireduce_scatter_block, 6, 7, .count = 3, .type = 4)
COLLECTIVE(Gather, Igather, 8, 9, .root = 7)
COLLECTIVE(Gatherv, Igatherv, 9, 10, .root = 8)
COLLECTIVE(Scatter, Iscatter, 8, 9, .root = 7)
COLLECTIVE(Scatterv, Iscatterv, 9, 10, .root = 8)
COLLECTIVE(Allgather, Iallgather, 7, 8, .count = 5, .type = 6)
COLLECTIVE(Allgatherv, Iallgatherv, 8, 9)
COLLECTIVE(Alltoall, Ialltoall, 7, 8, .count = 5, .type = 6)
COLLECTIVE(Alltoallv, Ialltoallv, 9, 10)
COLLECTIVE(Alltoallw, Ialltoallw, 9, 10)
COLLECTIVE(Neighbor_allgather, Ineighbor_allgather, 7, 8)
COLLECTIVE(Neighbor_allgatherv, Ineighbor_allgatherv, 8, 9)
COLLECTIVE(Neighbor_alltoall, Ineighbor_alltoall, 7, 8)
COLLECTIVE(Neighbor_alltoallv, Ineighbor_alltoallv, 9, 10)
COLLECTIVE(Neighbor_alltoallw, Ineighbor_alltoallw, 9, 10)

WRAP(Win_fence, 2, collective, .comm = 2)

#define FILE_FIRST .comm = 1, .variant = ON_FILE
#define FILE_ACCESS(verb)                                                                          \
    WRAP_BOTH(File_##verb##_all, 5, collective, FILE_FIRST)                                        \
    WRAP_BOTH(File_##verb##_at_all, 6, collective, FILE_FIRST)                                     \
    WRAP_BOTH(File_##verb##_ordered, 5, collective, FILE_FIRST)                                    \
    WRAP_BOTH(File_i##verb##_all, 5, collective, FILE_FIRST, .request = 5)                         \
    WRAP_BOTH(File_i##verb##_at_all, 6, collective, FILE_FIRST, .request = 6)                      \
    WRAP_BOTH(File_##verb##_all_begin, 4, collective, FILE_FIRST)                                  \
    WRAP_BOTH(File_##verb##_at_all_begin, 5, collective, FILE_FIRST)                               \
    WRAP_BOTH(File_##verb##_ordered_begin, 4, collective, FILE_FIRST)                              \
    WRAP(File_##verb##_all_end, 3, collective, FILE_FIRST)                                         \
    WRAP(File_##verb##_at_all_end, 3, collective, FILE_FIRST)                                      \
    WRAP(File_##verb##_ordered_end, 3, collective, FILE_FIRST)

FILE_ACCESS(read)
FILE_ACCESS(write)
WRAP(File_set_view, 6, collective, FILE_FIRST)
WRAP(File_set_size, 2, collective, FILE_FIRST)
WRAP(File_preallocate, 2, collective, FILE_FIRST)
WRAP(File_set_info, 2, collective, FILE_FIRST)
WRAP(File_set_atomicity, 2, collective, FILE_FIRST)
WRAP(File_seek_shared, 3, collective, FILE_FIRST)
WRAP(File_sync, 1, collective, FILE_FIRST)
