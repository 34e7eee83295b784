// The extended way to poll, which goes through pointers in each CQ.
//
// From ibv_start_poll to ibv_end_poll the thread has the provider's lock on the CQ. mlx5 takes that
// lock in a post to a full queue, while the poster has the probe's lock on the queue. So a
// completion whose queue is locked is deferred until the poll has ended.
#include "verbs_queue.h"
#include <stdlib.h>

static struct poller {
    __typeof__(((struct ibv_cq_ex *)0)->start_poll) start;
    __typeof__(((struct ibv_cq_ex *)0)->next_poll) next;
    __typeof__(((struct ibv_cq_ex *)0)->end_poll) end;
} pollers[MAX_CQS];

struct completion {
    struct cq_record *cq;
    struct ibv_wc wc;
};

static __thread struct {
    unsigned open_polls;
    size_t count;
    struct completion *deferred;
} own;

static COLD void defer(struct cq_record *cq, const struct ibv_wc *wc) {
    int saved = errno;
    struct completion *longer = realloc(own.deferred, (own.count + 1) * sizeof *longer);
    if (longer) {
        own.deferred = longer;
        longer[own.count++] = (struct completion){cq, *wc};
    }
    errno = saved;
}

static COLD void note_deferred(void) {
    for (size_t i = 0; i < own.count; i++)
        verbs_note_completion(own.deferred[i].cq, &own.deferred[i].wc, true);
    free(own.deferred);
    own.deferred = NULL;
    own.count = 0;
}

HOT int note_current(struct cq_record *cq, struct ibv_cq_ex *handle, int error) {
    STORE(cq->undrained, error == 0);
    if (error)
        return error;
    struct ibv_wc wc = {
        .wr_id = handle->wr_id, .status = handle->status, .qp_num = handle->read_qp_num(handle)};
    if (likely(wc.status == IBV_WC_SUCCESS)) {
        wc.opcode = handle->read_opcode(handle);
        ATOMIC_ADD(cq->completions, 1);
    } else {
        wc.vendor_err = handle->read_vendor_err(handle);
    }
    if (unlikely(own.count > 0 || !verbs_note_completion(cq, &wc, false)))
        defer(cq, &wc);
    return 0;
}

static int start_poll(struct ibv_cq_ex *handle, struct ibv_poll_cq_attr *attr) {
    GATE("ibv_start_poll");
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    note_poll(cq, __builtin_frame_address(0));
    int error = pollers[cq - TABLES.cqs].start(handle, attr);
    own.open_polls += !error;
    return note_current(cq, handle, error);
}

static int next_poll(struct ibv_cq_ex *handle) {
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    return note_current(cq, handle, pollers[cq - TABLES.cqs].next(handle));
}

static void end_poll(struct ibv_cq_ex *handle) {
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    pollers[cq - TABLES.cqs].end(handle);
    own.open_polls -= own.open_polls > 0;
    if (unlikely(own.count > 0) && own.open_polls == 0)
        note_deferred();
}

void verbs_hook_polling(struct cq_record *cq, struct ibv_cq_ex *handle) {
    if (!handle->start_poll || !handle->read_qp_num) {
        cq->object.unobserved |= UNOBSERVED_UNSUPPORTED;
        return;
    }
    pollers[cq - TABLES.cqs] =
        (struct poller){handle->start_poll, handle->next_poll, handle->end_poll};
    handle->start_poll = start_poll;
    handle->next_poll = next_poll;
    handle->end_poll = end_poll;
}
