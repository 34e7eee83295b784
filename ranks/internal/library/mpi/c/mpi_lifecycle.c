// MPI_Init and MPI_Finalize.
#include "mpi_comms.h"
#include <dirent.h>
#include <stdio.h>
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
    static size_t noted;
    for (int i = list_threads(after) - 1; i >= 0 && count_before > 0; i--) {
        int j = 0;
        while (j < count_before && before[j] != after[i])
            j++;
        if (j == count_before && noted < COUNT_OF(SUMMARY.library_threads))
            SUMMARY.library_threads[noted++] = after[i];
    }
}

int mpi_forward_noting_threads(const struct call *c) {
    static int32_t threads[MOST_THREADS_LISTED];
    int count = list_threads(threads);
    int result = forward(c);
    if (result == 0)
        note_library_threads(threads, count);
    return result;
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

void mpi_describe_library(int thread_level) {
    static char version[8192];
    int length;
    if (abi.Get_library_version(version, &length) == 0)
        probe_copy(SUMMARY.library, sizeof SUMMARY.library, version);
    SUMMARY.thread_level = (uint8_t)thread_level;
    mpi_concurrent = thread_level == THREAD_MULTIPLE;
}

static __thread const struct call *init_call; // while it is under way

static void end_init(void) {
    const struct call *c = init_call;
    word world = 0;
    int key;
    init_call = NULL;
    // A session may have more threads than the world asked for.
    mpi_describe_library(SUMMARY.comms > 0 ? THREAD_MULTIPLE : abi_thread_level());
    abi_find_shared_request();
    abi.Comm_rank(abi.world, &SUMMARY.world_rank);
    abi.Comm_size(abi.world, &SUMMARY.world_size);
    abi.Comm_group(abi.world, &world);
    comms_start(c, world);
    if (abi.Comm_create_keyval(do_not_copy, last_callback, &key, NULL) == 0) {
        abi.Comm_set_attr(abi.self, key, NULL);
        abi.Comm_free_keyval(&key);
    }
    SUMMARY.phase = PHASE_INITIALIZED;
    leave(0, 1);
}

// A profiler that is linked with the program, as Darshan is, lies below the probe. It makes a
// communicator of its own before it returns from MPI_Init, and waits on that in MPI_Finalize.
bool mpi_profiler_ends_init(word site) {
    int initialized = 0;
    if (likely(!init_call) || !abi_same_library((void *)site, init_call->entry->next) ||
        abi_same_library((void *)site, abi.Get_library_version) ||
        abi.Initialized(&initialized) != 0 || !initialized)
        return false;
    end_init();
    return true;
}

static int init(struct call *c) {
    static bool called;
    if (called) // MPI will say that it is the second time
        return forward(c);
    called = true;
    sessions_give_way();
    init_call = c;
    enter(c, SUMMARY.comms > 0 ? WAIT_UNMODELLED : WAIT_ALL, 0);
    int result = mpi_forward_noting_threads(c);
    if (init_call && result == 0) {
        end_init();
    } else if (init_call) {
        init_call = NULL;
        STORE(mpi_attached, false);
        leave(result, 1);
    }
    return result;
}

// One rank speaks for all.
static void decline(void) {
    static const char *const variables[] = {"PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_PROCID"};
    const char *rank = NULL;
    for (size_t i = 0; i < COUNT_OF(variables) && !rank; i++)
        rank = getenv(variables[i]);
    if (!rank || strcmp(rank, "0") == 0)
        fputs("mpistuck: the probe does not know this MPI's ABI, and passes every call on "
              "untouched\n",
              stderr);
}

int mpi_attach_and_dispatch(struct entry *entry, const struct shape *shape, word site, word *a,
                            int (*handler)(struct call *)) {
    static bool tried;
    if (!__atomic_exchange_n(&tried, true, __ATOMIC_ACQ_REL)) {
        probe_publish(SECTION_MPI, MPI_SECTION_VERSION, &TABLES, sizeof TABLES);
        python_detect(site);
        if ((SUMMARY.unknown_abi = !abi_detect()))
            decline();
        if (abi.Get_library_version)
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
    if (LOAD(mpi_attached) && sessions_have_ended())
        SUMMARY.phase = PHASE_FINALIZED;
    else if (LOAD(mpi_attached))
        SUMMARY.exited = 1;
}

C_WRAPPERS(Init, 2, mpi_attach_and_dispatch, init)
C_WRAPPERS(Init_thread, 4, mpi_attach_and_dispatch, init)
WRAP(Finalize, 0, finalize)
