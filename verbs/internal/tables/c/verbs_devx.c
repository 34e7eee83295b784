// Objects made through DEVX, which passes the adapter's own commands through. A command names
// memory by a umem's number and an offset. The fields are those of UCX's ib_mlx5_ifc.h.
#include "verbs_probe.h"
#include <infiniband/mlx5dv.h>

enum opcode {
    CREATE_MKEY = 0x200,
    CREATE_CQ = 0x400,
    CREATE_QP = 0x500,
    RESET_TO_INIT = 0x502,
    INIT_TO_RTR = 0x503,
    RTR_TO_RTS = 0x504,
    TO_ERROR = 0x507,
    TO_RESET = 0x50a,
    CREATE_DCT = 0x710,
    CREATE_XRQ = 0x717,
    CREATE_RMP = 0x90c,
};

// Bit 0 is the high bit of a command's first byte.
struct field {
    uint16_t bit, width;
};

// clang-format off
static const struct field
    OPCODE = {0, 16}, NUMBER = {0x48, 24},

    QP_TYPE = {0xc8, 8}, QP_LOG_RQ_SIZE = {0x109, 4}, QP_LOG_RQ_STRIDE = {0x10d, 3},
    QP_NO_SQ = {0x110, 1}, QP_LOG_SQ_SIZE = {0x111, 4}, QP_NO_SEND_DOORBELL = {0x140, 2},
    QP_PEER = {0x168, 24}, QP_GRH = {0x1a8, 1}, QP_PEER_LID = {0x1b0, 16}, QP_TIMEOUT = {0x1c0, 5},
    QP_GID_INDEX = {0x1c8, 8}, QP_PEER_GID = {0x200, 8}, QP_PORT = {0x2a8, 8},
    QP_RETRIES = {0x44d, 3}, QP_RNR_RETRY = {0x450, 3},
    QP_SEND_CQ = {0x4a8, 24}, QP_RECV_CQ = {0x5a8, 24}, QP_RQ_TYPE = {0x625, 3}, QP_SRQ = {0x628, 24},
    QP_DOORBELL = {0x5c0, 64}, QP_DOORBELL_UMEM = {0x7e0, 32},
    QP_BUFFER = {0x800, 64}, QP_UMEM = {0x840, 32},

    CQ_LOG_STRIDE = {0x88, 3}, CQ_COLLAPSED = {0x8b, 1}, CQ_ZIPPED = {0x91, 1},
    CQ_ZIP_LAYOUT = {0x99, 7}, CQ_LOG_SIZE = {0xe3, 5},
    CQ_DOORBELL = {0x240, 64}, CQ_DOORBELL_UMEM = {0xa0, 32},
    CQ_BUFFER = {0x280, 64}, CQ_UMEM = {0x2c0, 32},

    RMP_TYPE = {0x280, 4}, RMP_LOG_STRIDE = {0x38c, 4}, RMP_LOG_SIZE = {0x39b, 5},
    RMP_DOORBELL = {0x300, 64}, RMP_DOORBELL_UMEM = {0x3c0, 32}, RMP_UMEM = {0x3e0, 32},

    DCT_CQ = {0xc8, 24}, DCT_SRQ = {0x128, 24}, DCT_PORT = {0x1c8, 8}, DCT_GID_INDEX = {0x1e8, 8},

    MKEY_HAS_UMEM = {0x61, 1}, MKEY_LOW_BYTE = {0xb8, 8}, MKEY_UMEM = {0x340, 32};
// clang-format on

enum { OWN_RQ = 0, NO_RQ = 3, MULTI_PACKET = 2 };

struct command {
    const uint8_t *bytes;
    size_t size;
};

// What lies past a command's end reads as 0.
static uint64_t get(struct command command, struct field field) {
    uint64_t value = 0;
    for (unsigned bit = field.bit; bit < field.bit + field.width; bit++)
        value =
            value << 1 | (bit / 8 < command.size && command.bytes[bit / 8] >> (7 - bit % 8) & 1);
    return value;
}

// Finds the object of the same context and kind that has a number at an offset in its record.
static void *numbered(const struct object *beside, enum object_kind kind, size_t offset,
                      uint64_t number) {
    for (uint32_t slot = 0; number && slot < SUMMARY.used[kind]; slot++) {
        struct object *object = verbs_slot(kind, slot);
        if (object->id && object->context == beside->context &&
            *(uint32_t *)((char *)object + offset) == number)
            return object;
    }
    return NULL;
}

static struct mr_record *umem(const struct object *beside, uint64_t number) {
    return numbered(beside, KIND_MR, offsetof(struct mr_record, umem), number);
}

static uint64_t address_in(const struct object *beside, uint64_t number, uint64_t offset) {
    const struct mr_record *memory = umem(beside, number);
    return memory && memory->address && offset < memory->length ? memory->address + offset : 0;
}

static uint32_t cq_id(const struct object *beside, uint64_t number) {
    const struct object *cq =
        numbered(beside, KIND_CQ, offsetof(struct cq_record, hardware.number), number);
    return cq ? cq->id : 0;
}

static void attach_srq(struct qp_record *qp, uint64_t number) {
    verbs_attach_srq(
        qp, numbered(&qp->object, KIND_SRQ, offsetof(struct srq_record, hardware.number), number));
}

static void note_qp(struct qp_record *qp, struct command in) {
    static const uint8_t types[] = {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, [5] = TYPE_DCI};
    uint64_t type = get(in, QP_TYPE), rq = get(in, QP_RQ_TYPE);
    qp->type = type < COUNT_OF(types) && types[type] ? types[type] : IBV_QPT_DRIVER;
    qp->send_cq = cq_id(&qp->object, get(in, QP_SEND_CQ));
    qp->recv_cq = cq_id(&qp->object, get(in, QP_RECV_CQ));
    if (rq == OWN_RQ)
        qp->hardware_recvs = 1u << get(in, QP_LOG_RQ_SIZE);
    else if (rq != NO_RQ)
        attach_srq(qp, get(in, QP_SRQ));
    if (get(in, QP_NO_SEND_DOORBELL))
        return;
    // The receive ring comes first in the buffer.
    uint64_t sends =
        get(in, QP_BUFFER) + ((uint64_t)qp->hardware_recvs << (4 + get(in, QP_LOG_RQ_STRIDE)));
    qp->hardware.count = get(in, QP_NO_SQ) ? 0 : 1u << get(in, QP_LOG_SQ_SIZE);
    qp->hardware.stride = MLX5_SEND_WQE_BB;
    qp->hardware.buffer = address_in(&qp->object, get(in, QP_UMEM), sends);
    qp->hardware.doorbell =
        address_in(&qp->object, get(in, QP_DOORBELL_UMEM), get(in, QP_DOORBELL));
}

static void note_target(struct qp_record *qp, struct command in) {
    qp->type = TYPE_DCT;
    qp->state = IBV_QPS_RTR;
    qp->port = (uint8_t)get(in, DCT_PORT);
    qp->gid_index = (uint8_t)get(in, DCT_GID_INDEX);
    qp->recv_cq = cq_id(&qp->object, get(in, DCT_CQ));
    attach_srq(qp, get(in, DCT_SRQ));
}

static void note_cq(struct cq_record *cq, struct command in) {
    cq->channel = -1;
    cq->maker = verbs_tid();
    cq->size = cq->hardware.count = 1u << get(in, CQ_LOG_SIZE);
    cq->hardware.stride = get(in, CQ_LOG_STRIDE) ? 128 : 64;
    if (get(in, CQ_ZIPPED))
        cq->hardware.flags |= get(in, CQ_ZIP_LAYOUT) ? HARDWARE_ZIPPED_IN_PLACE : HARDWARE_ZIPPED;
    cq->hardware.doorbell =
        address_in(&cq->object, get(in, CQ_DOORBELL_UMEM), get(in, CQ_DOORBELL));
    if (!get(in, CQ_COLLAPSED)) // or every CQE lands in the first slot
        cq->hardware.buffer = address_in(&cq->object, get(in, CQ_UMEM), get(in, CQ_BUFFER));
}

// An XRQ matches tags, and a multi-packet queue takes many messages in one receive. Their CQEs do
// not count their receives.
static void note_srq(struct srq_record *srq, struct command in) {
    if (get(in, OPCODE) == CREATE_XRQ || get(in, RMP_TYPE) >= MULTI_PACKET) {
        srq->object.unobserved = UNOBSERVED_UNSUPPORTED;
        return;
    }
    srq->hardware.count = 1u << get(in, RMP_LOG_SIZE);
    srq->hardware.stride = 1u << get(in, RMP_LOG_STRIDE);
    srq->hardware.buffer = address_in(&srq->object, get(in, RMP_UMEM), 0);
    srq->hardware.doorbell =
        address_in(&srq->object, get(in, RMP_DOORBELL_UMEM), get(in, RMP_DOORBELL));
}

// A key without a umem only renames memory that is registered already.
static void note_key(struct ibv_context *context, struct command in, uint32_t number) {
    for (uint32_t slot = 0; get(in, MKEY_HAS_UMEM) && slot < SUMMARY.used[KIND_MR]; slot++) {
        struct mr_record *mr = &TABLES.mrs[slot];
        if (mr->umem == get(in, MKEY_UMEM) && verbs_is_on(verbs_context_of(context), &mr->object))
            mr->lkey = mr->rkey = number << 8 | (uint32_t)get(in, MKEY_LOW_BYTE);
    }
}

static enum object_kind kind_made_by(uint64_t opcode) {
    switch (opcode) {
    case CREATE_QP:
    case CREATE_DCT:
        return KIND_QP;
    case CREATE_CQ:
        return KIND_CQ;
    case CREATE_RMP:
    case CREATE_XRQ:
        return KIND_SRQ;
    default:
        return KIND_COUNT;
    }
}

static void note_object(struct ibv_context *context, const void *handle, struct command in,
                        uint32_t number, uint64_t site) {
    verbs_hook_context(context);
    TABLES_LOCKED;
    if (get(in, OPCODE) == CREATE_MKEY && verbs_context_of(context))
        note_key(context, in, number);
    enum object_kind kind = kind_made_by(get(in, OPCODE));
    void *record = kind == KIND_COUNT ? NULL : verbs_new_on(context, kind, handle, site);
    if (!record)
        return;
    ((struct object *)record)->unobserved = UNOBSERVED_DIRECT;
    struct hardware_ring ring = {.number = number, .flags = HARDWARE_DEVX};
    if (kind == KIND_QP) {
        struct qp_record *qp = record;
        qp->hardware = ring;
        qp->qpn = number;
        (get(in, OPCODE) == CREATE_QP ? note_qp : note_target)(qp, in);
    } else if (kind == KIND_CQ) {
        ((struct cq_record *)record)->hardware = ring;
        note_cq(record, in);
    } else {
        ((struct srq_record *)record)->hardware = ring;
        note_srq(record, in);
    }
    verbs_show(kind, record);
}

EXPORT struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *in,
                                                      size_t in_size, void *out, size_t out_size) {
    struct mlx5dv_devx_obj *handle = IF_PRESENT(REAL_AT("MLX5_1.7", mlx5dv_devx_obj_create),
                                                context, in, in_size, out, out_size);
    if (handle)
        note_object(context, handle, (struct command){in, in_size},
                    (uint32_t)get((struct command){out, out_size}, NUMBER), SITE);
    return handle;
}

// Gives the attributes that ibv_modify_qp would have set, and returns their mask.
static int attributes_of(struct command in, struct ibv_qp_attr *attr) {
    switch (get(in, OPCODE)) {
    case RESET_TO_INIT:
        *attr =
            (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = (uint8_t)get(in, QP_PORT)};
        return IBV_QP_STATE | IBV_QP_PORT;
    case INIT_TO_RTR:
        *attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR,
                                     .dest_qp_num = (uint32_t)get(in, QP_PEER),
                                     .timeout = (uint8_t)get(in, QP_TIMEOUT)};
        attr->ah_attr.dlid = (uint16_t)get(in, QP_PEER_LID);
        // RoCE has no LIDs, and keeps a UDP port from 0xc000 in their place.
        attr->ah_attr.is_global =
            get(in, QP_GRH) || attr->ah_attr.dlid == 0 || attr->ah_attr.dlid >= 0xc000;
        attr->ah_attr.grh.sgid_index = (uint8_t)get(in, QP_GID_INDEX);
        for (uint16_t i = 0; i < sizeof attr->ah_attr.grh.dgid.raw; i++)
            attr->ah_attr.grh.dgid.raw[i] =
                (uint8_t)get(in, (struct field){(uint16_t)(QP_PEER_GID.bit + 8 * i), 8});
        return IBV_QP_STATE | (attr->dest_qp_num ? IBV_QP_DEST_QPN | IBV_QP_AV : 0);
    case RTR_TO_RTS:
        *attr = (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS,
                                     .timeout = (uint8_t)get(in, QP_TIMEOUT),
                                     .retry_cnt = (uint8_t)get(in, QP_RETRIES),
                                     .rnr_retry = (uint8_t)get(in, QP_RNR_RETRY)};
        return IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
    case TO_ERROR:
    case TO_RESET:
        *attr = (struct ibv_qp_attr){.qp_state =
                                         get(in, OPCODE) == TO_ERROR ? IBV_QPS_ERR : IBV_QPS_RESET};
        return IBV_QP_STATE;
    default:
        return 0;
    }
}

static int note_change(int error, const void *handle, struct command in) {
    struct qp_record *qp = error ? NULL : verbs_find(KIND_QP, handle);
    if (qp) {
        struct ibv_qp_attr attr = {0};
        int mask = attributes_of(in, &attr);
        TABLES_LOCKED;
        verbs_note_attributes(qp, &attr, mask);
    }
    return error;
}

EXPORT int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *handle, const void *in, size_t in_size,
                                  void *out, size_t out_size) {
    int error = REAL_AT("MLX5_1.7", mlx5dv_devx_obj_modify)(handle, in, in_size, out, out_size);
    return note_change(error, handle, (struct command){in, in_size});
}

EXPORT int mlx5dv_devx_qp_modify(struct ibv_qp *handle, const void *in, size_t in_size, void *out,
                                 size_t out_size) {
    __typeof__(&mlx5dv_devx_qp_modify) real = REAL_AT("MLX5_1.8", mlx5dv_devx_qp_modify);
    return note_change(real ? real(handle, in, in_size, out, out_size) : EOPNOTSUPP, handle,
                       (struct command){in, in_size});
}

// The record is looked up first: once the handle is freed, another thread may get its address.
EXPORT int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *handle) {
    enum object_kind kind = KIND_QP;
    struct object *object = NULL;
    while (kind <= KIND_CQ && !(object = verbs_find(kind, handle)))
        kind++;
    int error = REAL_AT("MLX5_1.7", mlx5dv_devx_obj_destroy)(handle);
    if (object && !error) {
        TABLES_LOCKED;
        verbs_delete(kind, object);
    }
    return error;
}

static struct mlx5dv_devx_umem *note_umem(struct ibv_context *context,
                                          struct mlx5dv_devx_umem *handle, void *address,
                                          size_t length, uint32_t access, uint64_t site) {
    if (!handle)
        return NULL;
    verbs_hook_context(context);
    TABLES_LOCKED;
    struct mr_record *mr = verbs_new_on(context, KIND_MR, handle, site);
    if (mr) {
        mr->address = ADDRESS(address);
        mr->length = length;
        mr->access = access;
        mr->umem = handle->umem_id;
        verbs_show(KIND_MR, &mr->object);
    }
    return handle;
}

EXPORT struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *context, void *address,
                                                     size_t length, uint32_t access) {
    struct mlx5dv_devx_umem *handle =
        IF_PRESENT(REAL_AT("MLX5_1.7", mlx5dv_devx_umem_reg), context, address, length, access);
    return note_umem(context, handle, address, length, access, SITE);
}

// Older headers lack these. With a mask, the address is an offset in a dma-buf.
struct mlx5dv_devx_umem_in;
struct umem_request {
    void *address;
    size_t length;
    uint32_t access;
    uint64_t page_sizes, mask;
};

EXPORT struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *context,
                                                        struct mlx5dv_devx_umem_in *in) {
    struct umem_request asked;
    memcpy(&asked, in, sizeof asked);
    struct mlx5dv_devx_umem *handle =
        IF_PRESENT(REAL_AT("MLX5_1.19", mlx5dv_devx_umem_reg_ex), context, in);
    return note_umem(context, handle, asked.mask ? NULL : asked.address, asked.length, asked.access,
                     SITE);
}

EXPORT int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *handle) {
    struct object *mr = verbs_find(KIND_MR, handle);
    int error = REAL_AT("MLX5_1.7", mlx5dv_devx_umem_dereg)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_delete(KIND_MR, mr);
    }
    return error;
}
