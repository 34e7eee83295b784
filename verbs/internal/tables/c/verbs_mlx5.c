// Queues that a program makes through libmlx5, and then drives itself. The probe only notes where
// their rings lie. It asks libmlx5 for nothing, since that would hand a CQ over to the caller.
#include "verbs_probe.h"
#include <infiniband/mlx5dv.h>

EXPORT struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context,
                                          struct ibv_cq_init_attr_ex *attr,
                                          struct mlx5dv_cq_init_attr *own) {
    struct ibv_cq_ex *handle =
        IF_PRESENT(REAL_AT("MLX5_1.1", mlx5dv_create_cq), context, attr, own);
    if (!handle)
        return NULL;
    verbs_hook_context(context);
    verbs_track_cq(ibv_cq_ex_to_cq(handle), true, SITE);
    struct cq_record *cq = verbs_find(KIND_CQ, handle);
    if (cq && own && own->comp_mask & MLX5DV_CQ_INIT_ATTR_MASK_COMPRESSED_CQE)
        cq->hardware.flags = HARDWARE_ZIPPED;
    return handle;
}

EXPORT struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context,
                                       struct ibv_qp_init_attr_ex *attr,
                                       struct mlx5dv_qp_init_attr *own) {
    struct ibv_qp *handle = IF_PRESENT(REAL_AT("MLX5_1.3", mlx5dv_create_qp), context, attr, own);
    if (!handle)
        return NULL;
    verbs_hook_context(context);
    // libmlx5 has builders of its own, which the probe does not follow.
    bool builds = attr->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    verbs_track_qp(handle, &attr->cap, attr->sq_sig_all, builds ? UINT64_MAX : 0, SITE);
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    if (qp && own && own->comp_mask & MLX5DV_QP_INIT_ATTR_MASK_DC)
        qp->type = own->dc_init_attr.dc_type == MLX5DV_DCTYPE_DCI ? TYPE_DCI : TYPE_DCT;
    return handle;
}

static void *taken_over(enum object_kind kind, const void *handle) {
    struct object *object = verbs_find(kind, handle);
    if (object)
        object->unobserved |= UNOBSERVED_DIRECT;
    return object;
}

static void place(struct hardware_ring *ring, void *buffer, void *doorbell, uint32_t count,
                  uint32_t stride) {
    ring->doorbell = ADDRESS(doorbell);
    ring->count = count;
    ring->stride = stride;
    RELEASE(ring->buffer, ADDRESS(buffer));
}

EXPORT int mlx5dv_init_obj(struct mlx5dv_obj *asked, uint64_t types) {
    __typeof__(&mlx5dv_init_obj) real = REAL_AT("MLX5_1.2", mlx5dv_init_obj);
    int error = real ? real(asked, types) : EOPNOTSUPP;
    struct qp_record *qp = types & MLX5DV_OBJ_QP ? taken_over(KIND_QP, asked->qp.in) : NULL;
    struct cq_record *cq = types & MLX5DV_OBJ_CQ ? taken_over(KIND_CQ, asked->cq.in) : NULL;
    struct srq_record *srq = types & MLX5DV_OBJ_SRQ ? taken_over(KIND_SRQ, asked->srq.in) : NULL;
    if (qp && !error) {
        const struct mlx5dv_qp *out = asked->qp.out;
        qp->hardware_recvs = out->rq.wqe_cnt;
        place(&qp->hardware, out->sq.buf, out->dbrec, out->sq.wqe_cnt, out->sq.stride);
    }
    if (cq && !error) {
        const struct mlx5dv_cq *out = asked->cq.out;
        cq->hardware.number = out->cqn;
        place(&cq->hardware, out->buf, out->dbrec, out->cqe_cnt, out->cqe_size);
    }
    if (srq && !error) {
        const struct mlx5dv_srq *out = asked->srq.out;
        srq->hardware.number = out->comp_mask & MLX5DV_SRQ_MASK_SRQN ? out->srqn : 0;
        // The tail is the ring's last entry only until the first receive completes.
        place(&srq->hardware, out->buf, out->dbrec, out->tail + 1, out->stride);
    }
    return error;
}

// A release build of UCX keeps a CQ's consumer index to itself, in the interface that made the CQ.
// The reader checks what it finds there.
EXPORT int8_t uct_iface_open(void *domain, void *worker, const void *parameters,
                             const void *settings, void **interface) {
    __typeof__(&uct_iface_open) real = probe_next_for(SITE, "uct_iface_open");
    const int8_t unsupported = -22;
    int8_t status = real ? real(domain, worker, parameters, settings, interface) : unsupported;
    if (status != 0 || !LOAD(SUMMARY.used[KIND_CQ]))
        return status;
    TABLES_LOCKED;
    for (uint32_t slot = 0; slot < SUMMARY.used[KIND_CQ]; slot++) {
        struct cq_record *cq = &TABLES.cqs[slot];
        if (cq->object.id && cq->maker == verbs_tid()) {
            cq->ucx_interface = ADDRESS(*interface);
            cq->maker = 0;
        }
    }
    return 0;
}
