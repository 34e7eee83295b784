// Device contexts. Post, poll, arm and the extended constructors are inline functions that call
// through a context's tables, so they are hooked there. A context that came from a driver's own
// open call is hooked when its first object is made.
#include "verbs_probe.h"

enum { MAX_CONTEXTS = 1024 };
static struct device_context contexts[MAX_CONTEXTS];
static uint32_t used_contexts;

static struct device_context *find_context(struct ibv_context *handle) {
    for (uint32_t slot = 0; slot < ACQUIRE(used_contexts); slot++)
        if (LOAD(contexts[slot].handle) == handle)
            return &contexts[slot];
    return NULL;
}

const struct device_context *verbs_context_of(struct ibv_context *handle) {
    return find_context(handle);
}

const struct ibv_context_ops *verbs_real_ops(struct ibv_context *handle) {
    const struct device_context *context = find_context(handle);
    return context ? &context->ops : &handle->ops;
}

#define HOOK_CONSTRUCTOR(name)                                                                     \
    if ((extended = verbs_get_ctx_op(handle, name))) {                                             \
        context->name = extended->name;                                                            \
        RELEASE(extended->name, verbs_##name);                                                     \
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

static struct device_context *adopt(struct ibv_context *handle) {
    struct device_context *context = find_context(handle);
    if (context && memcmp(&handle->ops, &context->ops, sizeof context->ops) != 0)
        return context;
    // Otherwise it is new, maybe at the address of one that was closed behind the probe's back.
    if (!context && !(context = find_context(NULL))) {
        if (used_contexts == MAX_CONTEXTS)
            return NULL;
        context = &contexts[used_contexts];
        RELEASE(used_contexts, used_contexts + 1);
    }
    hook(context, handle);
    return context;
}

uint8_t verbs_device(struct ibv_context *handle) {
    for (int slot = 0; handle && slot < MAX_DEVICES; slot++) {
        char *name = SUMMARY.devices[slot];
        if (!name[0])
            probe_copy(name, sizeof SUMMARY.devices[slot], handle->device->name);
        if (strncmp(name, handle->device->name, sizeof SUMMARY.devices[slot] - 1) == 0)
            return (uint8_t)(slot + 1);
    }
    return 0;
}

void *verbs_new_on(struct ibv_context *owner, enum object_kind kind, const void *handle,
                   uint64_t site) {
    struct device_context *context = adopt(owner);
    if (!context) {
        SUMMARY.untracked[kind]++;
        return NULL;
    }
    struct object *object = verbs_new(kind, handle, site);
    if (object) {
        object->context = (uint16_t)(context - contexts);
        object->device = verbs_device(owner);
    }
    return object;
}

EXPORT struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct ibv_context *handle = IF_PRESENT(REAL(ibv_open_device), device);
    if (handle) {
        TABLES_LOCKED;
        adopt(handle);
    }
    return handle;
}

// UCX can open a device through its driver, and then make its first objects with the extended
// constructors. A PD comes before those.
EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *handle) {
    {
        TABLES_LOCKED;
        adopt(handle);
    }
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
    struct device_context *context = find_context(handle);
    if (!context)
        return;
    for (enum object_kind kind = KIND_QP; kind <= KIND_MR; kind++)
        for (uint32_t slot = 0; slot < SUMMARY.used[kind]; slot++) {
            struct object *object = verbs_slot(kind, slot);
            if (object->id && object->context == context - contexts)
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

// A member of struct mlx5dv_obj, whose header not every system has. Bit n of `types` selects
// member n.
struct direct_request {
    void *in, *out;
};

// A caller of this gets the hardware's own queues, and posts and polls without libibverbs.
EXPORT int mlx5dv_init_obj(struct direct_request *requests, uint64_t types) {
    static const enum object_kind kinds[] = {KIND_QP, KIND_CQ, KIND_SRQ};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct object *object = types >> i & 1 ? verbs_find(kinds[i], requests[i].in) : NULL;
        if (object)
            object->blind |= BLIND_DIRECT;
    }
    __typeof__(&mlx5dv_init_obj) real = REAL_AT("MLX5_1.2", mlx5dv_init_obj);
    return real ? real(requests, types) : EOPNOTSUPP;
}
