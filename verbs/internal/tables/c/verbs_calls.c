// The calls that can block, for as long as a thread is in them.
#include "verbs_probe.h"

// Stands in where the table is full.
static __thread struct blocking_call unseen;

static struct blocking_call *claim(int32_t tid) {
    for (uint32_t slot = 0; slot < MAX_CALLS; slot++) {
        int32_t nobody = 0;
        if (LOAD(TABLES.calls[slot].tid) ||
            !__atomic_compare_exchange_n(&TABLES.calls[slot].tid, &nobody, tid, false,
                                         __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            continue;
        uint32_t used = LOAD(SUMMARY.used_calls);
        while (used <= slot &&
               !__atomic_compare_exchange_n(&SUMMARY.used_calls, &used, slot + 1, true,
                                            __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
        return &TABLES.calls[slot];
    }
    ATOMIC_ADD(SUMMARY.untracked_calls, 1);
    return &unseen;
}

struct blocking_call *verbs_begin_call(enum call_kind kind, uint32_t target, uint64_t site,
                                       const struct registration *registration) {
    verbs_start();
    struct blocking_call *call = claim(verbs_tid());
    call->site = site;
    call->since = probe_tick();
    STORE(call->target, target);
    if (registration)
        call->registration = *registration;
    RELEASE(call->kind, kind);
    return call;
}

void verbs_end_call(struct blocking_call **call) {
    if (*call == &unseen)
        ATOMIC_ADD(SUMMARY.untracked_calls, -1);
    STORE((*call)->kind, 0);
    RELEASE((*call)->tid, 0);
}

const struct blocking_call *verbs_find_call(enum call_kind kind, uint32_t target) {
    for (uint32_t slot = 0; slot < LOAD(SUMMARY.used_calls); slot++)
        if (ACQUIRE(TABLES.calls[slot].kind) == kind && LOAD(TABLES.calls[slot].target) == target)
            return &TABLES.calls[slot];
    return NULL;
}
