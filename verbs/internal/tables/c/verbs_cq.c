// The lives of CQs.
#include "verbs_probe.h"

void verbs_track_cq(struct ibv_cq *handle, bool extended, uint64_t site) {
    TABLES_LOCKED;
    struct cq_record *cq = verbs_new_on(handle->context, KIND_CQ, handle, site);
    if (!cq)
        return;
    cq->real_poll = ADDRESS(verbs_real_ops(handle->context)->poll_cq);
    cq->real_arm = ADDRESS(verbs_real_ops(handle->context)->req_notify_cq);
    cq->number_base = verbs_number_base(&cq->object);
    cq->maker = verbs_tid();
    cq->size = (uint32_t)handle->cqe;
    cq->channel = handle->channel ? handle->channel->fd : -1;
    cq->peekable = probe_option("MPISTUCK_PEEK_CQ", true);
    if (extended)
        verbs_hook_polling(cq, (struct ibv_cq_ex *)handle);
    verbs_show(KIND_CQ, &cq->object);
}

EXPORT int ibv_resize_cq(struct ibv_cq *handle, int size) {
    int error = REAL(ibv_resize_cq)(handle, size);
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    if (cq && !error) {
        cq->size = (uint32_t)handle->cqe;
        cq->hardware.buffer = 0; // the ring has moved
    }
    return error;
}

void verbs_forget_cq(struct cq_record *cq) {
    if (cq) {
        verbs_destroy_helper(cq);
        ATOMIC_ADD(SUMMARY.completions, LOAD(cq->completions));
    }
    verbs_delete(KIND_CQ, (struct object *)cq);
}

EXPORT int ibv_destroy_cq(struct ibv_cq *handle) {
    GATE("ibv_destroy_cq");
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    IN_CALL(CALL_DESTROY_CQ, cq ? cq->object.id : 0, SITE, NULL);
    if (cq) {
        TABLES_LOCKED;
        verbs_destroy_helper(cq);
    }
    int error = REAL(ibv_destroy_cq)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_forget_cq(cq);
    }
    return error;
}
