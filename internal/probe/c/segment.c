// Creates the segment: a memfd that mpistuck opens through /proc/PID/fd, and that leaves nothing
// behind when the process ends.
#include "probe.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

core_section probe_core;

static int segment_fd = -1;
static struct stat segment_file;
static struct {
    void *address;
    void *for_child; // a private mapping of the same pages
    size_t size;
} mappings[SECTION_COUNT];

// Held while sections come and go, and with them the control thread.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void give_up(const char *step, int error) {
    static bool warned;
    if (!__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
        fprintf(stderr, "mpistuck: process %d runs unobserved: the probe could not %s: %s\n",
                (int)getpid(), step, strerror(error));
}

// The program may close any descriptor, and use its number for a file of its own.
static bool has_descriptor(void) {
    struct stat now;
    return segment_fd >= 0 && fstat(segment_fd, &now) == 0 && now.st_dev == segment_file.st_dev &&
           now.st_ino == segment_file.st_ino;
}

// The raw call keeps the move from MPI's memory hooks, some of which drop the fifth argument.
static bool move_mapping(void *from, size_t size, void *to) {
    return syscall(SYS_mremap, from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1;
}

static bool map_section(enum section_id id, void *tables, size_t size) {
    size = (size + LARGEST_PAGE - 1) / LARGEST_PAGE * LARGEST_PAGE;
    const off_t offset = (off_t)id * SECTION_SPAN;
    // Map elsewhere first: a failed MAP_FIXED may leave a hole where the tables were.
    void *shared = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, segment_fd, offset);
    void *for_child = mmap(NULL, size, PROT_NONE, MAP_PRIVATE, segment_fd, offset);
    if (shared == MAP_FAILED || for_child == MAP_FAILED || !move_mapping(shared, size, tables)) {
        give_up("map its tables", errno);
        return false;
    }
    madvise(tables, size, MADV_DONTDUMP);
    madvise(for_child, size, MADV_DONTDUMP);
    mappings[id].for_child = for_child;
    mappings[id].size = size;
    RELEASE(mappings[id].address, tables);
    return true;
}

// A child must not write to its parent's tables, nor be taken for the rank.
static void leave_segment(void) {
    if (segment_fd < 0)
        return;
    int saved = errno;
    for (int id = 0; id < SECTION_COUNT; id++)
        if (mappings[id].address &&
            mprotect(mappings[id].for_child, mappings[id].size, PROT_READ | PROT_WRITE) == 0)
            move_mapping(mappings[id].for_child, mappings[id].size, mappings[id].address);
    if (has_descriptor())
        syscall(SYS_close, segment_fd); // libc's would be a new cancellation point
    segment_fd = -1;
    probe_core.tables.gate.kinds = 0;
    errno = saved;
}

// Low numbers are the program's: it may expect to get them, or print to a standard stream that was
// closed. Going higher than the usual limit would only grow the kernel's table.
static int move_out_of_the_way(int fd) {
    enum { USUAL_LIMIT = 1024, ROOM = 16 };
    long limit = sysconf(_SC_OPEN_MAX);
    int high = (limit < 0 || limit > USUAL_LIMIT ? USUAL_LIMIT : (int)limit) - ROOM;
    int moved = high > STDERR_FILENO ? fcntl(fd, F_DUPFD_CLOEXEC, high) : -1;
    if (moved < 0 && (moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)) < 0)
        moved = -errno;
    close(fd);
    return moved;
}

static int create_segment(void) {
    const off_t size = (off_t)SECTION_COUNT * SECTION_SPAN;
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)size)
        return -EFBIG; // ftruncate would raise SIGXFSZ
    int fd = (int)syscall(SYS_memfd_create, "mpistuck-probe", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -errno;
    if (fchmod(fd, 0600) != 0 || ftruncate(fd, size) != 0 || fstat(fd, &segment_file) != 0 ||
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        int error = errno;
        close(fd);
        return -error;
    }
    return move_out_of_the_way(fd);
}

static void start(void) {
    segment_fd = create_segment();
    if (segment_fd < 0) {
        give_up("create its segment", -segment_fd);
        return;
    }
    struct core_tables *core = &probe_core.tables;
    int error = 0;
    if (map_section(SECTION_CORE, core, sizeof *core)) {
        pthread_atfork(NULL, NULL, leave_segment);
        if ((error = probe_start_control()) != 0)
            give_up("start its thread", error);
    }
    if (error != 0 || !mappings[SECTION_CORE].address) {
        close(segment_fd);
        segment_fd = -1;
        return;
    }
    // Under Yama's scope 1 only an ancestor may read stacks. This lets the same user do so.
    if (probe_option("MPISTUCK_ALLOW_PTRACE", true))
        prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    core->version = SEGMENT_VERSION;
    RELEASE(core->magic, SEGMENT_MAGIC);
}

void probe_publish(enum section_id id, uint32_t version, void *tables, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved = errno;
    pthread_once(&once, start);
    if (has_descriptor()) {
        pthread_mutex_lock(&lock);
        if (probe_start_control() == 0 && map_section(id, tables, size)) {
            probe_core.tables.sections[id].size = (uint32_t)size;
            RELEASE(probe_core.tables.sections[id].version, version);
        }
        pthread_mutex_unlock(&lock);
    }
    errno = saved;
}

void probe_mpi_has_ended(void) {
    if (segment_fd < 0)
        return;
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (!mappings[SECTION_VERBS].address)
        probe_stop_control();
    pthread_mutex_unlock(&lock);
    errno = saved;
}

bool probe_option(const char *name, bool otherwise) {
    const char *value = getenv(name);
    return value && *value ? strcmp(value, "0") != 0 : otherwise;
}

void probe_copy(char *to, size_t size, const char *from) {
    size_t length = strnlen(from, size - 1);
    memcpy(to, from, length);
    to[length] = '\0';
}
