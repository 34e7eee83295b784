// The control thread, which keeps the coarse clock and serves commands, and the gates. It never
// calls MPI.
#include "probe.h"
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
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

// Whether main has ended with pthread_exit, and every other thread of the program after it. Opening
// a file would take a descriptor's number from under the program.
static bool is_last_thread(void) {
    enum { LINKS_OF_A_FOLDER = 2, MAIN_AND_THIS = 2 };
    struct stat threads;
    char target;
    return readlink("/proc/self/exe", &target, 1) < 0 && errno == ENOENT &&
           stat("/proc/self/task", &threads) == 0 &&
           threads.st_nlink == LINKS_OF_A_FOLDER + MAIN_AND_THIS;
}

static pthread_t control_thread;
static uint32_t running;
static sigset_t programs_mask;

static void *control(void *unused) {
    struct core_tables *core = &probe_core.tables;
    prctl(PR_SET_NAME, "mpistuck");
    STORE(core->control_tid, probe_tid());
    while (ACQUIRE(running)) {
        probe_note_timers();
        STORE(core->tick, probe_clock());
        if (LOAD(core->gate.kinds) && !lease_holds(&core->gate))
            STORE(core->gate.kinds, 0);
        serve(&core->mailbox);
        if (is_last_thread()) {
            // libc now calls exit on this thread, and the program's exit handlers need their
            // signals.
            RELEASE(running, 0);
            pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
            break;
        }
        struct timespec tick = {0, TICK_MILLISECONDS * 1000000L};
        syscall(SYS_futex, &running, FUTEX_WAIT_PRIVATE, 1, &tick);
    }
    STORE(core->control_tid, 0);
    return unused;
}

int probe_start_control(void) {
    if (LOAD(running))
        return 0;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &programs_mask);
    STORE(probe_core.tables.tick, probe_clock());
    STORE(running, 1);
    int error = pthread_create(&control_thread, NULL, control, NULL);
    pthread_sigmask(SIG_SETMASK, &programs_mask, NULL);
    if (error != 0)
        STORE(running, 0);
    return error;
}

void probe_stop_control(void) {
    if (!__atomic_exchange_n(&running, 0, __ATOMIC_ACQ_REL))
        return;
    int cancellable;
    syscall(SYS_futex, &running, FUTEX_WAKE_PRIVATE, 1);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellable);
    pthread_join(control_thread, NULL);
    pthread_setcancelstate(cancellable, NULL);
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
