// MPI_Init and MPI_Finalize.
#include "mpi_comms.h"
#include <dirent.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS_LISTED = 1024 };

static int list_threads(int32_t *tids) {
    int count = 0;
    DIR *folder = opendir("/proc/self/task");
    if (!folder)
        return -1;
    for (struct dirent *item; count < MOST_THREADS_LISTED && (item = readdir(folder));)
        if ((tids[count] = atoi(item->d_name)) > 0)
            count++;
    closedir(folder);
    return count;
}

static void note_library_threads(const int32_t *before, int count_before) {
    static int32_t after[MOST_THREADS_LISTED];
    size_t noted = 0;
    for (int i = list_threads(after) - 1; i >= 0 && count_before > 0; i--) {
        int j = 0;
        while (j < count_before && before[j] != after[i])
            j++;
        if (j == count_before && noted < COUNT_OF(SUMMARY.library_threads))
            SUMMARY.library_threads[noted++] = after[i];
    }
}

static struct call finalize_call;

// MPI_Finalize first deletes the attributes of MPI_COMM_SELF, whose callbacks may still
// communicate. They run newest first, so the probe's own marks the moment from which the rank is
// done.
static int last_callback(void) {
    if (finalize_call.entry && self.thread) {
        comms_stop();
        SUMMARY.phase = PHASE_FINALIZING;
        enter(&finalize_call, WAIT_ALL, 0);
    }
    return 0;
}

static int do_not_copy(word comm, word key, void *state, void *in, void *out, int *copy) {
    (void)comm, (void)key, (void)state, (void)in, (void)out;
    *copy = 0;
    return 0;
}

static void describe_world(const struct call *c) {
    static char version[8192];
    int length, level = THREAD_MULTIPLE, key;
    if (abi.Get_library_version(version, &length) == 0)
        probe_copy(SUMMARY.library, sizeof SUMMARY.library, version);
    abi.Query_thread(&level);
    SUMMARY.thread_level = (uint8_t)level;
    mpi_concurrent = level == THREAD_MULTIPLE;
    abi.Comm_rank(abi.world, &SUMMARY.world_rank);
    abi.Comm_size(abi.world, &SUMMARY.world_size);
    comms_start(c);
    if (abi.Comm_create_keyval(do_not_copy, last_callback, &key, NULL) == 0) {
        abi.Comm_set_attr(abi.self, key, NULL);
        abi.Comm_free_keyval(&key);
    }
    SUMMARY.phase = PHASE_INITIALIZED;
}

static int init(struct call *c) {
    static int32_t threads[MOST_THREADS_LISTED];
    if (SUMMARY.comms > 0) // the program calls it twice, and MPI will say so
        return forward(c);
    int thread_count = list_threads(threads);
    enter(c, WAIT_ALL, 0);
    int result = forward(c);
    if (result == 0) {
        note_library_threads(threads, thread_count);
        describe_world(c);
    } else {
        STORE(mpi_attached, false);
    }
    leave(result, 1);
    return result;
}

static int attach_and_dispatch(struct entry *entry, const struct shape *shape, word site, word *a,
                               int (*handler)(struct call *)) {
    static bool tried;
    if (!__atomic_exchange_n(&tried, true, __ATOMIC_ACQ_REL)) {
        probe_publish(SECTION_MPI, MPI_SECTION_VERSION, &TABLES, sizeof TABLES);
        python_detect(site);
        SUMMARY.unknown_abi = !abi_detect();
        if (abi.Query_thread)
            mpi_withdraw_absent();
        RELEASE(mpi_attached, !SUMMARY.unknown_abi);
    }
    return mpi_dispatch(entry, shape, site, a, handler);
}

static int finalize(struct call *c) {
    if (finalize_call.entry) // a profiler below us passes the call on
        return forward(c);
    finalize_call = *c;
    self.fortran_site = 0; // the callbacks have call sites of their own
    int result = forward(c);
    leave(result, 1);
    SUMMARY.phase = PHASE_FINALIZED;
    STORE(mpi_attached, false);
    ATOMIC_ADD(mpi_generation, 1);
    probe_mpi_has_ended();
    return result;
}

// Tells a rank that left without MPI_Finalize from one that was killed.
static __attribute__((destructor)) void note_exit(void) {
    if (LOAD(mpi_attached))
        SUMMARY.exited = 1;
}

C_WRAPPERS(Init, 2, attach_and_dispatch, init)
C_WRAPPERS(Init_thread, 4, attach_and_dispatch, init)
WRAP(Finalize, 0, finalize)
