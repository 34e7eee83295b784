// Goes round a loop of known lines until SIGTERM, and checks its own sums.
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))

static atomic_int ending, asked, answered, ticks;
static volatile int sum;

static void end(int number) {
    ending = number;
}
static void tick(int number) {
    ticks += number;
}

static void *answer(void *unused) {
    while (!ending) {
        answered = asked;
        usleep(200);
    }
    return unused;
}

CALLED static void ask(void) {
    for (int question = ++asked; answered != question && !ending;)
        usleep(100);
}

CALLED static int triangle(int n) {
    volatile int below = n ? triangle(n - 1) : 0;
    return n + below;
}

static inline __attribute__((always_inline)) void twice(void) {
    sum += 1;
    sum += 1;
}

// Leaves a debugger none of the thread's debug registers.
static void take_debug_registers(void) {
    struct perf_event_attr breakpoint = {.type = PERF_TYPE_BREAKPOINT,
                                         .size = sizeof breakpoint,
                                         .bp_type = HW_BREAKPOINT_X,
                                         .bp_addr = (unsigned long)take_debug_registers,
                                         .bp_len = sizeof(long),
                                         .exclude_kernel = 1};
    while (syscall(SYS_perf_event_open, &breakpoint, 0, -1, -1, 0) >= 0)
        puts("took a debug register");
}

int main(int argc, char **argv) {
    pthread_t other;
    if (!strcmp(argv[argc - 1], "greedy"))
        take_debug_registers();
    signal(SIGTERM, end);
    signal(SIGUSR1, tick);
    pthread_create(&other, NULL, answer, argv);
    puts("ready");
    fflush(stdout);
    while (!ending) {
        sum = triangle(1000); // @recurse
        twice();              // @inline
        ask();                // @ask
        raise(SIGUSR1);       // @raise
        if (sum != 500502)    // @check
            return argc;
    }
    return 0;
}
