// The lives of QPs and SRQs.
#include "verbs_queue.h"

// The last of enum ibv_qp_create_send_ops_flags whose builder is hooked.
static const uint64_t followed_operations = IBV_QP_EX_WITH_TSO * 2 - 1;

static uint32_t link_cq(struct qp_record *qp, struct ibv_cq *handle) {
    struct cq_record *cq = handle ? verbs_find(KIND_CQ, handle) : NULL;
    if (handle && (!cq || cq->object.unobserved & UNOBSERVED_UNSUPPORTED))
        qp->object.unobserved |= UNOBSERVED_UNTRACKED;
    return cq ? cq->object.id : 0;
}

void verbs_attach_srq(struct qp_record *qp, struct srq_record *srq) {
    qp->recv_queue = ADDRESS(srq ? &srq->recvs : &qp->recvs);
    if (srq) {
        qp->srq = srq->object.id;
        srq->cq = !srq->cq || srq->cq == qp->recv_cq ? qp->recv_cq : UINT32_MAX;
    }
}

static void open_queues(struct qp_record *qp, struct ibv_qp *handle, const struct ibv_qp_cap *cap) {
    size_t slot = (size_t)(qp - TABLES.qps);
    verbs_open_queue(&qp->sends, cap->max_send_wr, 2 * slot);
    verbs_open_queue(&qp->recvs, handle->srq ? 0 : cap->max_recv_wr, 2 * slot + 1);
    qp->send_cq = link_cq(qp, handle->send_cq);
    qp->recv_cq = link_cq(qp, handle->recv_cq);
    verbs_attach_srq(qp, handle->srq ? verbs_find(KIND_SRQ, handle->srq) : NULL);
}

static void index_by_number(struct qp_record *qp) {
    verbs_index_add(&qp->number_key, verbs_number_base(&qp->object) | (uint64_t)qp->qpn << 32);
}

void verbs_track_qp(struct ibv_qp *handle, const struct ibv_qp_cap *cap, bool signal_all,
                    uint64_t operations, uint64_t site) {
    TABLES_LOCKED;
    struct qp_record *qp = verbs_new_on(handle->context, KIND_QP, handle, site);
    if (!qp)
        return;
    qp->real_post_send = ADDRESS(verbs_real_ops(handle->context)->post_send);
    qp->real_post_recv = ADDRESS(verbs_real_ops(handle->context)->post_recv);
    qp->signal_all = signal_all ? REQUEST_SIGNALLED : 0;
    qp->type = (uint8_t)handle->qp_type;
    qp->qpn = handle->qp_num;
    open_queues(qp, handle, cap);
    if (operations & ~followed_operations) {
        qp->object.unobserved |= UNOBSERVED_UNSUPPORTED;
    } else if (operations) {
        qp->extended = true;
        verbs_hook_builders(qp, (struct ibv_qp_ex *)handle, true);
    }
    index_by_number(qp);
    verbs_show(KIND_QP, &qp->object);
}

void verbs_note_attributes(struct qp_record *qp, const struct ibv_qp_attr *attr, int mask) {
    SUMMARY.changed[KIND_QP] = probe_tick();
    if (mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET)
        qp->mask = qp->peer_qpn = qp->failure.status = 0;
    qp->mask |= (uint32_t)mask;
    if (mask & IBV_QP_STATE)
        qp->state = (uint8_t)attr->qp_state;
    if (mask & IBV_QP_PORT)
        qp->port = attr->port_num;
    if (mask & IBV_QP_DEST_QPN)
        qp->peer_qpn = attr->dest_qp_num;
    if (mask & IBV_QP_SQ_PSN)
        qp->first_psn = attr->sq_psn;
    if (mask & IBV_QP_RNR_RETRY)
        qp->rnr_retry = attr->rnr_retry;
    if (mask & IBV_QP_RETRY_CNT)
        qp->retries = attr->retry_cnt;
    if (mask & IBV_QP_TIMEOUT)
        qp->timeout = attr->timeout;
    if (mask & IBV_QP_AV) {
        qp->global = attr->ah_attr.is_global;
        qp->gid_index = attr->ah_attr.grh.sgid_index;
        qp->peer_lid = attr->ah_attr.dlid;
        memcpy(qp->peer_gid, attr->ah_attr.grh.dgid.raw, sizeof qp->peer_gid);
    }
}

EXPORT int ibv_modify_qp(struct ibv_qp *handle, struct ibv_qp_attr *attr, int mask) {
    GATE("ibv_modify_qp");
    int error = REAL(ibv_modify_qp)(handle, attr, mask);
    struct qp_record *qp = error ? NULL : verbs_find(KIND_QP, handle);
    if (!qp)
        return error;
    bool resets = mask & IBV_QP_STATE && attr->qp_state == IBV_QPS_RESET;
    if (resets) { // which discards requests without completions
        verbs_empty_queue(&qp->sends);
        verbs_empty_queue(&qp->recvs);
    }
    if (qp->extended)
        verbs_hook_builders(qp, (struct ibv_qp_ex *)handle, false);
    TABLES_LOCKED;
    verbs_note_attributes(qp, attr, mask);
    if (qp->qpn != handle->qp_num) { // a DC target gets its number only now
        qp->qpn = handle->qp_num;
        verbs_index_remove(&qp->number_key);
        index_by_number(qp);
    }
    return 0;
}

void verbs_forget_qp(struct qp_record *qp) {
    if (qp) {
        verbs_index_remove(&qp->number_key);
        verbs_close_queue(&qp->sends);
        verbs_close_queue(&qp->recvs);
    }
    verbs_delete(KIND_QP, (struct object *)qp);
}

EXPORT int ibv_destroy_qp(struct ibv_qp *handle) {
    GATE("ibv_destroy_qp");
    struct qp_record *qp = verbs_find(KIND_QP, handle);
    IN_CALL(CALL_DESTROY_QP, qp ? qp->object.id : 0, SITE, NULL);
    verbs_wait_for_tables();
    int error = REAL(ibv_destroy_qp)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_forget_qp(qp);
    }
    return error;
}

void verbs_track_srq(struct ibv_srq *handle, uint32_t capacity, bool basic, uint64_t site) {
    TABLES_LOCKED;
    struct srq_record *srq = verbs_new_on(handle->context, KIND_SRQ, handle, site);
    if (!srq)
        return;
    srq->real_post = ADDRESS(verbs_real_ops(handle->context)->post_srq_recv);
    // The completions of an XRC or tag-matching SRQ do not lead back to it through a QP.
    srq->object.unobserved = basic ? 0 : UNOBSERVED_UNSUPPORTED;
    verbs_open_queue(&srq->recvs, capacity, 2 * MAX_QPS + (size_t)(srq - TABLES.srqs));
    verbs_show(KIND_SRQ, &srq->object);
}

void verbs_forget_srq(struct srq_record *srq) {
    if (srq)
        verbs_close_queue(&srq->recvs);
    verbs_delete(KIND_SRQ, (struct object *)srq);
}

EXPORT int ibv_destroy_srq(struct ibv_srq *handle) {
    GATE("ibv_destroy_srq");
    struct srq_record *srq = verbs_find(KIND_SRQ, handle);
    IN_CALL(CALL_DESTROY_SRQ, srq ? srq->object.id : 0, SITE, NULL);
    int error = REAL(ibv_destroy_srq)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_forget_srq(srq);
    }
    return error;
}
