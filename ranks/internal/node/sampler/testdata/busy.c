// Keeps busy in the way that its argument names, until SIGTERM. It exits with 0 only if it noticed
// nothing of being watched.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static atomic_int ending, handled;

static void end(int number) {
    ending = number;
}
static void count(int number) {
    handled += number != 0;
}

static void require(int holds, const char *what) {
    if (!holds) {
        printf("harmed: %s\n", what);
        exit(1);
    }
}

static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now); // @clock
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void spin(void) {
    for (long until = microseconds() + 100; microseconds() < until;) // @spin
        continue;
}

static void doze(void) {
    static _Thread_local int set;
    struct epoll_event event;
    if (!set)
        set = epoll_create1(0);
    spin();
    require(epoll_wait(set, &event, 1, 1) == 0 || ending, "epoll_wait was interrupted");
    spin();
    sigset_t none;
    sigemptyset(&none);
    sigtimedwait(&none, NULL, &(struct timespec){0, 50000});
    require(errno == EAGAIN || ending, "sigtimedwait was interrupted");
}

static void signal_self(void) {
    int before = handled;
    raise(SIGUSR1);
    raise(SIGTRAP);
    require(handled == before + 2, "a signal was lost or doubled");
}

static void *nothing(void *unused) {
    return unused;
}

static void churn(void) {
    pthread_t thread;
    int status;
    require(!pthread_create(&thread, NULL, nothing, NULL), "no thread");
    pid_t child = fork();
    if (child == 0)
        _exit(7);
    require(waitpid(child, &status, 0) == child && status == 7 << 8, "the child went wrong");
    pthread_join(thread, NULL);
}

static void *repeat(void *work) {
    while (!ending)
        ((void (*)(void))work)(); // @repeat
    return NULL;
}

static void freeze(void) {
    if (vfork() == 0) { // @vfork
        pause();
        _exit(0);
    }
    ending = 1;
}

int main(int argc, char **argv) {
    const char *how = argv[1];
    signal(SIGTERM, end);
    signal(SIGUSR1, count);
    signal(SIGTRAP, count);
    if (argc == 2) {
        puts("ready");
        fflush(stdout);
    }
    pthread_t second;
    if (!strcmp(how, "exec")) {
        spin();
        execl(argv[0], argv[0], how, "again", NULL);
    } else if (!strcmp(how, "orphan")) {
        pthread_create(&second, NULL, repeat, doze);
        pthread_exit(NULL);
    } else if (!strcmp(how, "doze")) {
        pthread_create(&second, NULL, repeat, doze);
        repeat(doze);
    } else if (!strcmp(how, "signals")) {
        repeat(signal_self);
    } else if (!strcmp(how, "churn")) {
        repeat(churn);
    } else if (!strcmp(how, "freeze")) {
        repeat(freeze);
    } else {
        repeat(spin); // @main
    }
    return 0;
}
