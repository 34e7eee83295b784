// The lives of CQs.
#include "verbs_probe.h"

static void track_cq(struct ibv_cq *handle, bool extended, uint64_t site) {
    TABLES_LOCKED;
    struct cq_record *cq = verbs_new_on(handle->context, KIND_CQ, handle, site);
    if (!cq)
        return;
    cq->real_poll = ADDRESS(verbs_real_ops(handle->context)->poll_cq);
    cq->real_arm = ADDRESS(verbs_real_ops(handle->context)->req_notify_cq);
    cq->number_base = verbs_number_base(&cq->object);
    cq->size = (uint32_t)handle->cqe;
    cq->channel = handle->channel ? handle->channel->fd : -1;
    cq->peekable = probe_option("MPISTUCK_PEEK_CQ", true);
    if (extended)
        verbs_hook_polling(cq, (struct ibv_cq_ex *)handle);
    verbs_show(KIND_CQ, &cq->object);
}

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
                                    struct ibv_comp_channel *channel, int vector) {
    GATE("ibv_create_cq");
    struct ibv_cq *handle = REAL(ibv_create_cq)(context, size, cq_context, channel, vector);
    if (handle)
        track_cq(handle, false, SITE);
    return handle;
}

struct ibv_cq_ex *verbs_create_cq_ex(struct ibv_context *context,
                                     struct ibv_cq_init_attr_ex *attr) {
    GATE("ibv_create_cq_ex");
    // A completion is matched to its request by the QP's number, which has to be asked for.
    // A program built on older headers has a shorter struct, which its comp_mask tells.
    struct ibv_cq_init_attr_ex numbered = {0};
    size_t size = offsetof(struct ibv_cq_init_attr_ex, flags) + sizeof attr->flags;
    memcpy(&numbered, attr, attr->comp_mask > IBV_CQ_INIT_ATTR_MASK_FLAGS ? sizeof *attr : size);
    numbered.wc_flags |= IBV_WC_EX_WITH_QP_NUM;
    int saved = errno;
    struct ibv_cq_ex *handle = verbs_context_of(context)->create_cq_ex(context, &numbered);
    if (!handle && numbered.wc_flags != attr->wc_flags) {
        errno = saved;
        handle = verbs_context_of(context)->create_cq_ex(context, attr);
    }
    if (handle)
        track_cq(ibv_cq_ex_to_cq(handle), true, SITE);
    return handle;
}

EXPORT int ibv_resize_cq(struct ibv_cq *handle, int size) {
    int error = REAL(ibv_resize_cq)(handle, size);
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    if (cq)
        cq->size = (uint32_t)handle->cqe;
    return error;
}

void verbs_forget_cq(struct cq_record *cq) {
    if (cq) {
        verbs_dismiss_helper(cq);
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
        verbs_dismiss_helper(cq);
    }
    int error = REAL(ibv_destroy_cq)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_forget_cq(cq);
    }
    return error;
}
