// Each thread blocks in another way, and is named after it.
#define _GNU_SOURCE
#include <alloca.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <time.h>
#include <unistd.h>

#define CALLED __attribute__((noinline))
#define INLINED static inline __attribute__((always_inline))

static int ends[2];
static volatile int never, small = 3000;
static pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER, robust, inherit;

static void woke(int result) {
    printf("woke with %d\n", result);
}

CALLED void in_sleep(void) {
    woke(sleep(1000)); // @sleep
}

CALLED void in_poll(void) {
    struct pollfd fds[] = {{.fd = ends[0], .events = POLLIN}, {.fd = -1}};
    woke(poll(fds, 2, -1)); // @poll
}

CALLED void in_ppoll(void) {
    struct pollfd fd = {.fd = ends[0], .events = POLLIN};
    woke(ppoll(&fd, 1, &(struct timespec){900, 500000000}, NULL)); // @ppoll
}

CALLED void in_select(void) {
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    int ready = select(ends[0] + 1, &set, NULL, NULL, NULL); // @select
    woke(ready + FD_ISSET(ends[0], &set));
}

CALLED void in_epoll(void) {
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event);
    woke(epoll_wait(set, &event, 1, 800000)); // @epoll
}

CALLED void in_read(void) {
    char byte;
    woke(read(ends[0], &byte, 1)); // @read
}

CALLED void in_mutex(void) {
    woke(pthread_mutex_lock(&plain)); // @mutex
}

CALLED void in_robust(void) {
    woke(pthread_mutex_lock(&robust)); // @robust
}

CALLED void in_inherit(void) {
    woke(pthread_mutex_lock(&inherit)); // @inherit
}

CALLED void in_condition(void) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock);
    woke(pthread_cond_wait(&condition, &lock)); // @condition
}

CALLED int litter(int depth) {
    volatile int result = depth ? litter(depth - 1) : 0;
    return result;
}

// The next two sleep above frames that have returned, which a careless search would take for live.
CALLED void in_alloca(void) {
    int (*volatile indirect)(int) = litter;
    indirect(20);
    volatile char *space = alloca(small);
    space[0] = 0;
    woke(pause() + space[0]); // @alloca
}

CALLED void in_large(void) {
    volatile char space[200000];
    space[0] = 0;
    woke(pause() + space[0]); // @large
}

CALLED void in_aligned(void) {
    _Alignas(64) volatile char fixed[64];
    volatile char varying[small];
    fixed[0] = varying[0] = 0;
    woke(pause() + fixed[0] + varying[0]); // @aligned
}

static void handler(int number) {
    woke(pause() + number); // @handler
}

CALLED void in_signal(void) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    woke(raise(SIGUSR1)); // @signal
}

INLINED int inner(void) {
    return pause() + 1; // @inner
}

INLINED int outer(void) {
    return inner() + 1; // @outer
}

CALLED void in_inline(void) {
    woke(outer()); // @inline
}

static const struct wait {
    const char *name;
    void (*block)(void);
} waits[] = {
    {"sleep", in_sleep},   {"poll", in_poll},     {"ppoll", in_ppoll},
    {"select", in_select}, {"epoll", in_epoll},   {"read", in_read},
    {"mutex", in_mutex},   {"robust", in_robust}, {"inherit", in_inherit},
    {"alloca", in_alloca}, {"large", in_large},   {"aligned", in_aligned},
    {"signal", in_signal}, {"inline", in_inline}, {"condition", in_condition},
};

static void *start(void *argument) {
    const struct wait *wait = argument;
    pthread_setname_np(pthread_self(), wait->name);
    litter(100);
    wait->block(); // @start
    return NULL;
}

static void take_locks(void) {
    pthread_mutexattr_t kinds[2];
    pthread_mutexattr_init(&kinds[0]);
    pthread_mutexattr_init(&kinds[1]);
    pthread_mutexattr_setrobust(&kinds[0], PTHREAD_MUTEX_ROBUST);
    pthread_mutexattr_setprotocol(&kinds[1], PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&robust, &kinds[0]);
    pthread_mutex_init(&inherit, &kinds[1]);
    pthread_mutex_lock(&plain);
    pthread_mutex_lock(&robust);
    pthread_mutex_lock(&inherit);
}

int main(void) {
    setlinebuf(stdout);
    take_locks();
    if (pipe(ends))
        return 1;
    pthread_t threads[sizeof waits / sizeof *waits];
    for (size_t i = 0; i < sizeof waits / sizeof *waits; i++)
        pthread_create(&threads[i], NULL, start, (void *)&waits[i]);
    puts("ready");
    pthread_join(threads[0], NULL); // @join
    return never;
}
