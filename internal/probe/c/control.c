// The control thread, which keeps the coarse clock and serves commands, and the gates. It never
// calls MPI.
#include "probe.h"
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static command_handler handlers[SECTION_COUNT];

void probe_set_handler(enum section_id id, command_handler serve) {
    RELEASE(handlers[id], serve);
}

int32_t probe_tid(void) {
    return (int32_t)syscall(SYS_gettid);
}

uint64_t probe_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void probe_sleep(unsigned milliseconds) {
    struct timespec span = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    int saved = errno;
    syscall(SYS_nanosleep, &span, NULL); // libc's would be a new cancellation point
    errno = saved;
}

static void serve(struct mailbox *mailbox) {
    uint32_t asked = ACQUIRE(mailbox->asked);
    if (asked == mailbox->answered)
        return;
    struct mailbox command = *mailbox;
    command_handler handler =
        command.section < SECTION_COUNT ? ACQUIRE(handlers[command.section]) : NULL;
    // A rank that was stopped for a while must not act on a request that was given up.
    if (probe_clock() > command.expires)
        mailbox->result = -ETIMEDOUT;
    else
        mailbox->result = handler ? handler(command.action, command.arguments) : -ENOSYS;
    RELEASE(mailbox->answered, asked);
}

// No lease is long, so one that a stray write has set far ahead holds nobody.
static bool lease_holds(const struct gate *gate) {
    return LOAD(gate->lease) - probe_clock() <= 2 * LEASE_MILLISECONDS;
}

static void *control(void *unused) {
    struct core_tables *core = &probe_core.tables;
    pthread_setname_np(pthread_self(), "mpistuck");
    STORE(core->control_tid, probe_tid());
    for (;;) {
        STORE(core->tick, probe_clock());
        if (LOAD(core->gate.kinds) && !lease_holds(&core->gate))
            STORE(core->gate.kinds, 0);
        serve(&core->mailbox);
        probe_sleep(TICK_MILLISECONDS);
    }
    return unused;
}

int probe_start_control(void) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, control, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0)
        pthread_detach(thread);
    return error;
}

static bool may_pass(struct gate *gate, enum gate_kind kind) {
    if (!(ACQUIRE(gate->kinds) & kind) || !lease_holds(gate))
        return true;
    uint32_t passed = LOAD(gate->passed);
    return (int32_t)(LOAD(gate->allowed) - passed) > 0 &&
           __atomic_compare_exchange_n(&gate->passed, &passed, passed + 1, false, __ATOMIC_ACQ_REL,
                                       __ATOMIC_RELAXED);
}

static void announce_stop(struct gate *gate, enum gate_kind kind, int32_t tid, const char *name) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    probe_copy(gate->operation, sizeof gate->operation, name);
    gate->kind = kind;
    gate->tid = tid;
    ATOMIC_ADD(gate->waiting, 1);
    RELEASE(gate->stops, gate->stops + 1);
    pthread_mutex_unlock(&lock);
}

void probe_wait_at_gate(enum gate_kind kind, const char *operation) {
    struct gate *gate = &probe_core.tables.gate;
    int32_t tid = probe_tid();
    if (tid == LOAD(probe_core.tables.control_tid) || may_pass(gate, kind))
        return;
    announce_stop(gate, kind, tid, operation);
    while (!may_pass(gate, kind))
        probe_sleep(1);
    ATOMIC_ADD(gate->waiting, -1);
}
