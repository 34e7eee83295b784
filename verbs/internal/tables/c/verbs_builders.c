// The ibv_wr_* calls, which go through pointers in each QP. A batch is written into the ring beyond
// its head, and counts once ibv_wr_complete has succeeded.
#include "verbs_queue.h"
#include <dlfcn.h>

// X(name, opcode, remote address, parameters, arguments)
#define OPERATIONS(X)                                                                              \
    X(wr_atomic_cmp_swp, IBV_WR_ATOMIC_CMP_AND_SWP, remote,                                        \
      (QP, uint32_t rkey, uint64_t remote, uint64_t compare, uint64_t swap),                       \
      (handle, rkey, remote, compare, swap))                                                       \
    X(wr_atomic_fetch_add, IBV_WR_ATOMIC_FETCH_AND_ADD, remote,                                    \
      (QP, uint32_t rkey, uint64_t remote, uint64_t add), (handle, rkey, remote, add))             \
    X(wr_bind_mw, IBV_WR_BIND_MW, 0,                                                               \
      (QP, struct ibv_mw * mw, uint32_t rkey, const struct ibv_mw_bind_info *info),                \
      (handle, mw, rkey, info))                                                                    \
    X(wr_local_inv, IBV_WR_LOCAL_INV, 0, (QP, uint32_t rkey), (handle, rkey))                      \
    X(wr_rdma_read, IBV_WR_RDMA_READ, remote, (QP, uint32_t rkey, uint64_t remote),                \
      (handle, rkey, remote))                                                                      \
    X(wr_rdma_write, IBV_WR_RDMA_WRITE, remote, (QP, uint32_t rkey, uint64_t remote),              \
      (handle, rkey, remote))                                                                      \
    X(wr_rdma_write_imm, IBV_WR_RDMA_WRITE_WITH_IMM, remote,                                       \
      (QP, uint32_t rkey, uint64_t remote, __be32 data), (handle, rkey, remote, data))             \
    X(wr_send, IBV_WR_SEND, 0, (QP), (handle))                                                     \
    X(wr_send_imm, IBV_WR_SEND_WITH_IMM, 0, (QP, __be32 data), (handle, data))                     \
    X(wr_send_inv, IBV_WR_SEND_WITH_INV, 0, (QP, uint32_t rkey), (handle, rkey))                   \
    X(wr_send_tso, IBV_WR_TSO, 0, (QP, void *header, uint16_t size, uint16_t mss),                 \
      (handle, header, size, mss))
#define OTHERS(X)                                                                                  \
    X(wr_start, )                                                                                  \
    X(wr_complete, )                                                                               \
    X(wr_abort, )                                                                                  \
    X(wr_set_sge, ) X(wr_set_sge_list, ) X(wr_set_inline_data, ) X(wr_set_inline_data_list, )
#define QP struct ibv_qp_ex *handle

struct batch {
    uint32_t staged;
    // Those beyond what the ring can hold.
    uint32_t excess, excess_signalled;
    struct work_request *latest;
};

static struct builder {
#define MEMBER(name, ...) __typeof__(((struct ibv_qp_ex *)0)->name) name;
    OPERATIONS(MEMBER)
    OTHERS(MEMBER)
    uint32_t lock; // held from ibv_wr_start to the batch's end
    struct batch batch;
} builders[MAX_QPS];

HOT struct builder *builder_of(struct qp_record *qp) {
    return &builders[qp - TABLES.qps];
}

uint32_t *verbs_builder_lock(struct qp_record *qp) {
    return &builder_of(qp)->lock;
}

static COLD bool make_room(struct work_queue *queue, struct batch *batch, uint16_t flags) {
    if (batch->staged > queue->mask) {
        batch->excess++;
        batch->excess_signalled += !!(flags & REQUEST_SIGNALLED);
        batch->latest = NULL;
        return false;
    }
    QUEUE_LOCKED(queue);
    if (queue->head + batch->staged - queue->tail > queue->mask)
        verbs_lose_oldest(queue);
    return true;
}

HOT struct builder *stage(QP, enum ibv_wr_opcode opcode, uint64_t remote) {
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    struct builder *builder = builder_of(qp);
    uint16_t flags = (uint16_t)(handle->wr_flags | qp->signal_all);
    uint64_t position = qp->sends.head + builder->batch.staged;
    if (unlikely(position - ACQUIRE(qp->sends.tail) > qp->sends.mask) &&
        !make_room(&qp->sends, &builder->batch, flags))
        return builder;
    builder->batch.staged++;
    builder->batch.latest = request_at(&qp->sends, position);
    *builder->batch.latest = (struct work_request){.wr_id = handle->wr_id,
                                                   .remote = remote,
                                                   .posted = (uint32_t)probe_tick(),
                                                   .opcode = opcode,
                                                   .flags = flags};
    return builder;
}

#define DEFINE(name, opcode, remote, parameters, arguments)                                        \
    static void name parameters {                                                                  \
        stage(handle, opcode, remote)->name arguments;                                             \
    }
OPERATIONS(DEFINE)

HOT struct builder *describe(QP, const struct ibv_sge *buffers, size_t count, uint16_t flags) {
    struct builder *builder = builder_of(verbs_find(KIND_QP, handle));
    if (builder->batch.latest) {
        builder->batch.latest->flags |= flags;
        set_buffers(builder->batch.latest, buffers, count);
    }
    return builder;
}

static void wr_set_sge(QP, uint32_t lkey, uint64_t address, uint32_t length) {
    struct ibv_sge buffer = {address, length, lkey};
    describe(handle, &buffer, 1, 0)->wr_set_sge(handle, lkey, address, length);
}

static void wr_set_sge_list(QP, size_t count, const struct ibv_sge *buffers) {
    describe(handle, buffers, count, 0)->wr_set_sge_list(handle, count, buffers);
}

static void wr_set_inline_data(QP, void *address, size_t length) {
    struct ibv_sge buffer = {ADDRESS(address), (uint32_t)length, 0};
    describe(handle, &buffer, 1, REQUEST_INLINE)->wr_set_inline_data(handle, address, length);
}

static void wr_set_inline_data_list(QP, size_t count, const struct ibv_data_buf *list) {
    struct ibv_sge buffer = {count ? ADDRESS(list[0].addr) : 0, 0, 0};
    for (size_t i = 0; i < count; i++)
        buffer.length += (uint32_t)list[i].length;
    describe(handle, &buffer, 1, REQUEST_INLINE)->wr_set_inline_data_list(handle, count, list);
}

static void wr_start(QP) {
    GATE("ibv_wr_start");
    struct builder *builder = builder_of(verbs_find(KIND_QP, handle));
    spin_lock(&builder->lock);
    builder->batch = (struct batch){0};
    builder->wr_start(handle);
}

static int wr_complete(QP) {
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    struct builder *builder = builder_of(qp);
    uint32_t *batch_lock ON_EXIT(spin_unlock) = &builder->lock;
    struct work_queue *queue = &qp->sends;
    QUEUE_LOCKED(queue);
    int error = builder->wr_complete(handle);
    if (unlikely(error)) {
        queue->refused++;
        return error;
    }
    queue->head += builder->batch.staged;
    if (ring_is_on())
        verbs_record_sends(qp, builder->batch.staged);
    if (unlikely(builder->batch.excess)) {
        // The lost must be the oldest, so the whole batch gives up its detail.
        while (queue->tail != queue->head)
            verbs_lose_oldest(queue);
        queue->tail = queue->head += builder->batch.excess;
        queue->lost += builder->batch.excess;
        queue->lost_signalled += builder->batch.excess_signalled;
    }
    return 0;
}

static void wr_abort(QP) {
    struct builder *builder = builder_of(verbs_find(KIND_QP, handle));
    builder->wr_abort(handle);
    RELEASE(builder->lock, 0);
}

// A hook that another tool has put over ours calls ours, and must not be wrapped again.
static bool in_provider(void *function, const struct builder *builder) {
    Dl_info theirs, provider;
    return dladdr(function, &theirs) && dladdr((void *)builder->wr_start, &provider) &&
           theirs.dli_fbase == provider.dli_fbase;
}

// A provider may put its own pointers back when the QP changes state, so this can be repeated.
void verbs_hook_builders(struct qp_record *qp, QP, bool is_new) {
    struct builder *builder = builder_of(qp);
    if (is_new)
        memset(builder, 0, sizeof *builder);
#define HOOK(name, ...)                                                                            \
    if (handle->name && handle->name != name && (is_new || in_provider(handle->name, builder))) {  \
        builder->name = handle->name;                                                              \
        handle->name = name;                                                                       \
    }
    OPERATIONS(HOOK)
    OTHERS(HOOK)
}
