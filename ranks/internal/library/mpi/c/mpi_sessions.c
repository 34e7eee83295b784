// Programs that use MPI sessions, and never call MPI_Init.
//
// The world is then a session's set "mpi://WORLD". Groups of two sessions may not be compared, so
// only one at a time is followed. A rank may open another at any moment, so it has not finished
// until it exits.
#include "mpi_comms.h"
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int open_count;
static bool given_up, used;

bool sessions_are_followed(void) {
    return used && !LOAD(given_up);
}

bool sessions_have_ended(void) {
    return sessions_are_followed() && LOAD(open_count) == 0;
}

// Nothing is proven of a rank that has communicators which the probe no longer keeps up with.
static void give_up(void) {
    if (sessions_are_followed() && SUMMARY.comms > 2)
        ATOMIC_ADD(SUMMARY.lost.sessions, 1);
    if (sessions_are_followed())
        comms_stop();
    STORE(given_up, true);
}

void sessions_give_way(void) {
    pthread_mutex_lock(&lock);
    give_up();
    pthread_mutex_unlock(&lock);
}

static void follow(const struct call *c, word session) {
    int (*group_of_set)(word, const char *, word *) = mpi_next("PMPI_Group_from_session_pset");
    int (*rank_in)(word, int *) = mpi_next("PMPI_Group_rank");
    word world = 0;
    if (group_of_set && rank_in && group_of_set(session, "mpi://WORLD", &world) == 0) {
        mpi_describe_library(THREAD_MULTIPLE);
        rank_in(world, &SUMMARY.world_rank);
        abi.Group_size(world, &SUMMARY.world_size);
        comms_start(c, world);
        used = true;
    }
    SUMMARY.phase = PHASE_INITIALIZED;
}

static int open_session(struct call *c) {
    pthread_mutex_lock(&lock);
    if (open_count++ > 0)
        give_up();
    bool first = !given_up;
    pthread_mutex_unlock(&lock);
    enter(c, SUMMARY.comms > 0 ? WAIT_UNMODELLED : WAIT_ALL, 0);
    int result = first ? mpi_forward_noting_threads(c) : forward(c);
    pthread_mutex_lock(&lock);
    if (result != 0)
        open_count--;
    else if (!given_up)
        follow(c, handle_at(c->a[3], 0));
    else if (SUMMARY.phase == PHASE_INITIALIZING)
        SUMMARY.phase = PHASE_INITIALIZED;
    pthread_mutex_unlock(&lock);
    leave(result, 1);
    return result;
}

static int close_session(struct call *c) {
    pthread_mutex_lock(&lock);
    if (sessions_are_followed())
        comms_stop();
    pthread_mutex_unlock(&lock);
    int result = perform(c, WAIT_UNMODELLED, 0, 1);
    pthread_mutex_lock(&lock);
    open_count -= result == 0;
    pthread_mutex_unlock(&lock);
    return result;
}

C_WRAPPERS(Session_init, 3, mpi_attach_and_dispatch, open_session)
WRAP(Session_finalize, 1, close_session)
