// Re-arming a CQ raises no event for what is already in it. So a helper CQ on the same channel gets
// a completion of its own, and the program is told that the event was for its CQ.
#include "verbs_probe.h"

static struct ibv_cq *helpers[MAX_CQS];

enum { FLUSH_MILLISECONDS = 3000 };

static int last_error(void) {
    return errno ? errno : EIO;
}

int verbs_move_qp(struct ibv_qp *qp, enum ibv_qp_state state, uint8_t port) {
    struct ibv_qp_attr attr = {.qp_state = state, .port_num = port};
    int others = state == IBV_QPS_INIT ? IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS : 0;
    return REAL(ibv_modify_qp)(qp, &attr, IBV_QP_STATE | others);
}

// A flushed receive is a completion that needs neither a peer nor registered memory.
static int flush_a_receive(struct ibv_qp *qp, uint8_t port) {
    const struct ibv_context_ops *ops = verbs_real_ops(qp->context);
    struct ibv_recv_wr receive = {0}, *bad;
    struct ibv_wc wc;
    int error;
    if ((error = ops->req_notify_cq(qp->recv_cq, 0)) ||
        (error = verbs_move_qp(qp, IBV_QPS_INIT, port)) ||
        (error = ops->post_recv(qp, &receive, &bad)) || (error = verbs_move_qp(qp, IBV_QPS_ERR, 0)))
        return error;
    for (int waited = 0; waited < FLUSH_MILLISECONDS; waited++, probe_sleep(1))
        if (ops->poll_cq(qp->recv_cq, 1, &wc) > 0)
            break;
    return 0; // from here on the event may be with the program, so the helper has to stay
}

static int raise_event(struct ibv_cq *helper, uint8_t port) {
    struct ibv_pd *pd = REAL(ibv_alloc_pd)(helper->context);
    if (!pd)
        return last_error();
    struct ibv_qp_init_attr attr = {
        .send_cq = helper, .recv_cq = helper, .cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct ibv_qp *qp = REAL(ibv_create_qp)(pd, &attr);
    int error = qp ? flush_a_receive(qp, port) : last_error();
    if (qp)
        REAL(ibv_destroy_qp)(qp);
    REAL(ibv_dealloc_pd)(pd);
    return error;
}

static uint8_t port_of(const struct cq_record *cq) {
    for (uint32_t slot = 0; slot < SUMMARY.used[KIND_QP]; slot++) {
        const struct qp_record *qp = &TABLES.qps[slot];
        if (qp->object.id && qp->recv_cq == cq->object.id && qp->port)
            return qp->port;
    }
    return 1;
}

int verbs_wake_cq(uint64_t id, uint64_t step_count) {
    struct cq_record *cq = verbs_by_id(KIND_CQ, id);
    if (!cq || cq->channel < 0 || verbs_find_call(CALL_DESTROY_CQ, cq->object.id))
        return -EIDRM;
    struct ibv_cq **helper = &helpers[cq - TABLES.cqs];
    if (*helper)
        return -EALREADY;
    if (LOAD(cq->step_count) != step_count)
        return -ESTALE;
    // The program's ack of this event must not count on its CQ.
    if (!verbs_drop_later_acks(cq, 1))
        return -ENOSPC;
    struct ibv_cq *handle = verbs_handle(KIND_CQ, &cq->object);
    *helper = REAL(ibv_create_cq)(handle->context, 2, NULL, handle->channel, 0);
    int error = *helper ? raise_event(*helper, port_of(cq)) : last_error();
    if (!error)
        return 1;
    if (*helper)
        REAL(ibv_destroy_cq)(*helper);
    *helper = NULL;
    verbs_drop_acks(verbs_find_event(SOURCE_COMPLETION, 0, handle), 1);
    return -error;
}

struct cq_record *verbs_take_helper_event(struct ibv_cq *helper) {
    TABLES_LOCKED;
    for (uint32_t slot = 0; slot < SUMMARY.used[KIND_CQ]; slot++)
        if (helpers[slot] == helper) {
            helpers[slot] = NULL;
            REAL(ibv_ack_cq_events)(helper, 1);
            REAL(ibv_destroy_cq)(helper);
            return &TABLES.cqs[slot];
        }
    return NULL;
}

// A helper whose event nobody took would keep the program from destroying its channel.
void verbs_destroy_helper(struct cq_record *cq) {
    struct ibv_cq **helper = &helpers[cq - TABLES.cqs];
    // While a thread is in ibv_get_cq_event it may have the event, and be waiting for the lock.
    for (int waited = 0; *helper && waited < FLUSH_MILLISECONDS &&
                         verbs_find_call(CALL_GET_CQ_EVENT, (uint32_t)cq->channel);
         waited++) {
        verbs_unlock(&errno);
        probe_sleep(1);
        verbs_lock();
    }
    if (!*helper)
        return;
    REAL(ibv_destroy_cq)(*helper);
    *helper = NULL;
    struct event_record *event =
        verbs_find_event(SOURCE_COMPLETION, 0, verbs_handle(KIND_CQ, &cq->object));
    if (event)
        verbs_drop_acks(event, 1);
}
