// Opening devices, and making CQs, QPs and SRQs on them. Post, poll, arm and the extended
// constructors are inline functions that call through a context's tables, so they are hooked there.
// A context that came from a driver's own open call is hooked when its first object is made.
#include "verbs_probe.h"

EXPORT struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *cq_context,
                                    struct ibv_comp_channel *channel, int vector) {
    GATE("ibv_create_cq");
    struct ibv_cq *handle = REAL(ibv_create_cq)(context, size, cq_context, channel, vector);
    if (handle) {
        verbs_hook_context(handle->context);
        verbs_track_cq(handle, false, SITE);
    }
    return handle;
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context,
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
    if (handle) {
        verbs_hook_context(handle->context);
        verbs_track_cq(ibv_cq_ex_to_cq(handle), true, SITE);
    }
    return handle;
}

EXPORT struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attr) {
    GATE("ibv_create_qp");
    struct ibv_qp *handle = REAL(ibv_create_qp)(pd, attr);
    if (handle) {
        verbs_hook_context(handle->context);
        verbs_track_qp(handle, &attr->cap, attr->sq_sig_all, 0, SITE);
    }
    return handle;
}

static struct ibv_qp *create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr) {
    GATE("ibv_create_qp_ex");
    struct ibv_qp *handle = verbs_context_of(context)->create_qp_ex(context, attr);
    bool builds = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    if (handle) {
        verbs_hook_context(handle->context);
        verbs_track_qp(handle, &attr->cap, attr->sq_sig_all, builds ? attr->send_ops_flags : 0,
                       SITE);
    }
    return handle;
}

EXPORT struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *attr) {
    GATE("ibv_create_srq");
    struct ibv_srq *handle = REAL(ibv_create_srq)(pd, attr);
    if (handle) {
        verbs_hook_context(handle->context);
        verbs_track_srq(handle, attr->attr.max_wr, true, SITE);
    }
    return handle;
}

static struct ibv_srq *create_srq_ex(struct ibv_context *context,
                                     struct ibv_srq_init_attr_ex *attr) {
    GATE("ibv_create_srq_ex");
    struct ibv_srq *handle = verbs_context_of(context)->create_srq_ex(context, attr);
    bool basic = !(attr->comp_mask & IBV_SRQ_INIT_ATTR_TYPE) || attr->srq_type == IBV_SRQT_BASIC;
    if (handle) {
        verbs_hook_context(handle->context);
        verbs_track_srq(handle, attr->attr.max_wr, basic, SITE);
    }
    return handle;
}

#define HOOK_CONSTRUCTOR(name)                                                                     \
    if ((extended = verbs_get_ctx_op(handle, name))) {                                             \
        context->name = extended->name;                                                            \
        RELEASE(extended->name, name);                                                             \
    }

static void hook(struct device_context *context, struct ibv_context *handle) {
    struct verbs_context *extended;
    context->ops = handle->ops;
    RELEASE(context->handle, handle);
    RELEASE(handle->ops.post_send, verbs_post_send);
    RELEASE(handle->ops.post_recv, verbs_post_recv);
    RELEASE(handle->ops.post_srq_recv, verbs_post_srq_recv);
    RELEASE(handle->ops.poll_cq, verbs_poll_cq);
    RELEASE(handle->ops.req_notify_cq, verbs_arm_cq);
    HOOK_CONSTRUCTOR(create_cq_ex)
    HOOK_CONSTRUCTOR(create_qp_ex)
    HOOK_CONSTRUCTOR(create_srq_ex)
}

void verbs_hook_context(struct ibv_context *handle) {
    TABLES_LOCKED;
    struct device_context *context = verbs_context_of(handle);
    if (context && memcmp(&handle->ops, &context->ops, sizeof context->ops) != 0)
        return;
    // Otherwise it is new, maybe at the address of one that was closed behind the probe's back.
    if (context || (context = verbs_free_context()))
        hook(context, handle);
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *handle = IF_PRESENT(REAL(ibv_open_device), device);
    if (handle)
        verbs_hook_context(handle);
    return handle;
}

// UCX can open a device through its driver, and then make its first objects with the extended
// constructors. A PD comes before those.
EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *handle) {
    verbs_hook_context(handle);
    return REAL(ibv_alloc_pd)(handle);
}

static void forget(enum object_kind kind, void *record) {
    if (kind == KIND_QP)
        verbs_forget_qp(record);
    else if (kind == KIND_SRQ)
        verbs_forget_srq(record);
    else if (kind == KIND_CQ)
        verbs_forget_cq(record);
    else
        verbs_delete(kind, record);
}

// Closing a context frees what the program left in it.
static void release(struct ibv_context *handle) {
    TABLES_LOCKED;
    struct device_context *context = verbs_context_of(handle);
    if (!context)
        return;
    for (enum object_kind kind = KIND_QP; kind <= KIND_MR; kind++)
        for (uint32_t slot = 0; slot < SUMMARY.used[kind]; slot++) {
            struct object *object = verbs_slot(kind, slot);
            if (verbs_is_on(context, object))
                forget(kind, object);
        }
    // A provider may go through its tables while it closes.
    struct verbs_context *extended;
    handle->ops = context->ops;
    if ((extended = verbs_get_ctx_op(handle, create_cq_ex)))
        extended->create_cq_ex = context->create_cq_ex;
    if ((extended = verbs_get_ctx_op(handle, create_qp_ex)))
        extended->create_qp_ex = context->create_qp_ex;
    if ((extended = verbs_get_ctx_op(handle, create_srq_ex)))
        extended->create_srq_ex = context->create_srq_ex;
    STORE(context->handle, NULL);
}

EXPORT int ibv_close_device(struct ibv_context *handle) {
    release(handle);
    return REAL(ibv_close_device)(handle);
}
