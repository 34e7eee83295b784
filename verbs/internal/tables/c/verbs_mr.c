// Memory registrations: the live, those in flight and those that failed.
#include "verbs_probe.h"
#include <sys/resource.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

enum { RETRY_MILLISECONDS = 100 };

// Older headers lack these.
struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *, void *, size_t, uint64_t, int);
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *, void *, size_t, uint64_t, unsigned);
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *, uint64_t, size_t, uint64_t, int, int);
struct ibv_mr_init_attr;
struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *, struct ibv_mr_init_attr *);

// How struct ibv_mr_init_attr begins. Its mask says which of the addresses are set.
struct extended_request {
    size_t length;
    int access;
    uint64_t mask, iova;
    void *address;
};
enum { HAS_IOVA = 1, HAS_ADDRESS = 2 };

struct arguments {
    enum { PLAIN, IOVA, IOVA2, DMABUF, EXTENDED } variant;
    struct ibv_pd *pd;
    void *address;
    size_t length;
    unsigned access;
    uint64_t iova, offset;
    int fd;
    struct ibv_mr_init_attr *extended;
};

static struct ibv_mr *call_real(const struct arguments *a) {
    switch (a->variant) {
    case PLAIN:
        return REAL(ibv_reg_mr)(a->pd, a->address, a->length, (int)a->access);
    case IOVA:
        return IF_PRESENT(REAL_AT("IBVERBS_1.7", ibv_reg_mr_iova), a->pd, a->address, a->length,
                          a->iova, (int)a->access);
    case IOVA2:
        return IF_PRESENT(REAL_AT("IBVERBS_1.8", ibv_reg_mr_iova2), a->pd, a->address, a->length,
                          a->iova, a->access);
    case EXTENDED:
        return IF_PRESENT(REAL_AT("IBVERBS_1.15", ibv_reg_mr_ex), a->pd, a->extended);
    default:
        return IF_PRESENT(REAL_AT("IBVERBS_1.12", ibv_reg_dmabuf_mr), a->pd, a->offset, a->length,
                          a->iova, a->fd, (int)a->access);
    }
}

static void track(struct ibv_mr *handle, const struct registration *asked, uint64_t site) {
    TABLES_LOCKED;
    SUMMARY.last_registered = probe_tick();
    for (size_t i = 0; i < RECENT_FAILED_REGISTRATIONS && i < SUMMARY.failed_registration_count;
         i++) {
        // A library that falls back on smaller pieces has got past the failure too.
        struct registration *failed = &SUMMARY.failed_registrations[i].registration;
        if (failed->device == asked->device && (failed->address - asked->address < asked->length ||
                                                asked->address - failed->address < failed->length))
            failed->superseded = true;
    }
    struct mr_record *mr = verbs_new_on(handle->context, KIND_MR, handle, site);
    if (!mr)
        return;
    mr->address = asked->address;
    mr->length = asked->length;
    mr->access = asked->access;
    mr->lkey = handle->lkey;
    mr->rkey = handle->rkey;
    verbs_show(KIND_MR, &mr->object);
}

static struct blocking_call *failure_record_of(const struct blocking_call *call) {
    const struct registration *asked = &call->registration;
    for (size_t i = 0; i < RECENT_FAILED_REGISTRATIONS && i < SUMMARY.failed_registration_count;
         i++) {
        const struct registration *old = &SUMMARY.failed_registrations[i].registration;
        if (old->address == asked->address && old->length == asked->length &&
            old->device == asked->device && old->error == asked->error && !old->superseded)
            return &SUMMARY.failed_registrations[i];
    }
    struct blocking_call *record =
        &SUMMARY.failed_registrations[SUMMARY.failed_registration_count++ %
                                      RECENT_FAILED_REGISTRATIONS];
    *record =
        (struct blocking_call){verbs_tid(), CALL_REGISTER, call->site, call->since, 0, *asked};
    record->registration.attempts = 0;
    return record;
}

static bool worth_holding(int error, unsigned access) {
    // Libraries try on-demand registrations to learn whether they work.
    if (access & IBV_ACCESS_ON_DEMAND || !probe_option("MPISTUCK_HOLD_FAILED_REGISTRATIONS", false))
        return false;
    struct rlimit memlock;
    if (error == EPERM)
        return getrlimit(RLIMIT_MEMLOCK, &memlock) == 0 && memlock.rlim_cur == 0;
    return error == ENOMEM || error == EAGAIN;
}

static uint64_t all_completions(void) {
    uint64_t count = LOAD(SUMMARY.completions);
    for (uint32_t slot = 0; slot < SUMMARY.used[KIND_CQ]; slot++)
        if (TABLES.cqs[slot].object.id)
            count += LOAD(TABLES.cqs[slot].completions);
    return count;
}

// Returns whether to try again.
static bool note_failed_registration(struct blocking_call *call) {
    TABLES_LOCKED;
    struct registration *asked = &call->registration;
    asked->error = saved_errno;
    asked->held = worth_holding(saved_errno, asked->access);
    asked->attempts++;
    struct registration *failed = &failure_record_of(call)->registration;
    failed->attempts++;
    failed->last = asked->last = probe_tick();
    failed->completions = asked->completions = all_completions();
    SUMMARY.failed_attempts++;
    return asked->held;
}

static uint8_t device_of(struct ibv_pd *pd) {
    TABLES_LOCKED;
    return verbs_device(pd->context);
}

// libibverbs' variants call one another, through the probe.
static __thread bool registering;

static void end_registering(const bool *unused) {
    (void)unused;
    registering = false;
}

static struct ibv_mr *register_memory(const struct arguments *a, uint64_t site) {
    // A program that takes its functions from dlvsym, as NCCL does, gets here through libibverbs
    // alone. The probe has not seen its PD, and would not see the registration end.
    if (registering || !verbs_context_of(a->pd->context))
        return call_real(a);
    GATE("ibv_reg_mr");
    bool outermost ON_EXIT(end_registering) = registering = true;
    struct registration asked = {.address = ADDRESS(a->address),
                                 .length = a->length,
                                 .access = a->access,
                                 .device = device_of(a->pd)};
    IN_CALL(CALL_REGISTER, 0, site, &asked);
    int saved = errno;
    struct ibv_mr *handle;
    while (!(handle = call_real(a)) && note_failed_registration(call)) {
        probe_sleep(RETRY_MILLISECONDS);
        errno = saved;
    }
    if (handle) {
        verbs_hook_context(handle->context);
        track(handle, &asked, site);
    }
    return handle;
}

EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access) {
    return register_memory(&(struct arguments){PLAIN, pd, address, length, access, 0, 0, 0, NULL},
                           SITE);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length,
                                      uint64_t iova, int access) {
    return register_memory(&(struct arguments){IOVA, pd, address, length, access, iova, 0, 0, NULL},
                           SITE);
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
                                       uint64_t iova, unsigned access) {
    return register_memory(
        &(struct arguments){IOVA2, pd, address, length, access, iova, 0, 0, NULL}, SITE);
}

EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
                                        uint64_t iova, int fd, int access) {
    void *address = POINTER(void *, iova);
    return register_memory(
        &(struct arguments){DMABUF, pd, address, length, access, iova, offset, fd, NULL}, SITE);
}

EXPORT struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr) {
    struct extended_request asked;
    memcpy(&asked, attr, sizeof asked);
    uint64_t iova = asked.mask & HAS_IOVA ? asked.iova : 0;
    void *address = asked.mask & HAS_ADDRESS ? asked.address : POINTER(void *, iova);
    return register_memory(
        &(struct arguments){EXTENDED, pd, address, asked.length, asked.access, iova, 0, 0, attr},
        SITE);
}

EXPORT int ibv_rereg_mr(struct ibv_mr *handle, int changes, struct ibv_pd *pd, void *address,
                        size_t length, int access) {
    GATE("ibv_rereg_mr");
    int error = REAL(ibv_rereg_mr)(handle, changes, pd, address, length, access);
    struct mr_record *mr = error ? NULL : verbs_find(KIND_MR, handle);
    if (!mr)
        return error;
    if (changes & IBV_REREG_MR_CHANGE_TRANSLATION) {
        mr->address = ADDRESS(address);
        mr->length = length;
    }
    if (changes & IBV_REREG_MR_CHANGE_ACCESS)
        mr->access = (uint32_t)access;
    mr->lkey = handle->lkey;
    mr->rkey = handle->rkey;
    return 0;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *handle) {
    GATE("ibv_dereg_mr");
    struct object *mr = verbs_find(KIND_MR, handle);
    int error = REAL(ibv_dereg_mr)(handle);
    if (!error) {
        TABLES_LOCKED;
        verbs_delete(KIND_MR, mr);
    }
    return error;
}
