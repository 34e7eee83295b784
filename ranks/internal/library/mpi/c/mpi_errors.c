// The program's error handlers. One may sleep, call MPI, throw or jump, so the call that failed is
// over before it runs.
#include "mpi_call.h"
#include <pthread.h>

// Open MPI passes two arguments more than the standard's.
typedef void (*error_handler)(word object, word error, ...);
static error_handler handlers[16];

static void handle(int n, word object, word error, word third, word fourth) {
    bool inside = self.inside;
    word fortran_site = self.fortran_site;
    if (inside) {
        leave(0, 0);
        ATOMIC_ADD(SUMMARY.lost.errors, 1);
    }
    self.fortran_site = 0;
    LOAD(handlers[n])(object, error, third, fourth);
    if (inside) // the call counts its own error as it returns
        ATOMIC_ADD(SUMMARY.lost.errors, -1);
    self.inside = inside;
    self.fortran_site = fortran_site;
}

// A handler gets no argument that tells which it is, so each has a relay of its own.
#define DEFINE_RELAY(n)                                                                            \
    static void relay_##n(word object, word error, word third, word fourth) {                      \
        handle(n, object, error, third, fourth);                                                   \
    }
#define NAME_RELAY(n) (void *)relay_##n,
EACH_RELAY(DEFINE_RELAY)
static void *const relays[] = {EACH_RELAY(NAME_RELAY)};

static int create_handler(struct call *c) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    size_t n = 0;
    pthread_mutex_lock(&lock);
    while (n < COUNT_OF(handlers) && handlers[n] && (word)handlers[n] != c->a[1])
        n++;
    if (n < COUNT_OF(handlers) && c->a[1]) {
        STORE(handlers[n], (error_handler)c->a[1]);
        c->a[1] = (word)relays[n];
    }
    if (n == COUNT_OF(handlers))
        ATOMIC_ADD(SUMMARY.lost.callbacks, 1);
    pthread_mutex_unlock(&lock);
    self.inside = true; // a profiler below passes the relay on
    int result = forward(c);
    self.inside = false;
    return result;
}

WRAP(Comm_create_errhandler, 2, create_handler)
WRAP(Win_create_errhandler, 2, create_handler)
WRAP(File_create_errhandler, 2, create_handler)
