#include "mpi_abi.h"
#include "mpi_layout.h"
#include <dlfcn.h>
#include <string.h>

struct abi abi;

// A program that names an object of a library gets its own copy of it, which then is the real one.
static word object(const char *name) {
    void *address = dlsym(RTLD_DEFAULT, name);
    return (word)(address ? address : probe_next(name, NULL));
}

static void describe_open_mpi(void) {
    abi = (struct abi){
        .handle_mask = UINTPTR_MAX,
        .searches_groups = true,
        .world = object("ompi_mpi_comm_world"),
        .self = object("ompi_mpi_comm_self"),
        .comm_null = object("ompi_mpi_comm_null"),
        .group_null = object("ompi_mpi_group_null"),
        .type_null = object("ompi_mpi_datatype_null"),
        .request_null = object("ompi_request_null"),
        .status_ignore = 0,
        .finished_mask = UINTPTR_MAX,
        .finished = object("ompi_request_empty"),
        .any_source = -1,
        .any_tag = -1,
        .proc_null = -2,
        .lock_exclusive = 1,
        .status_size = 24,
        .status_source = 0,
        .status_tag = 1,
    };
}

static void describe_mpich(void) {
    abi = (struct abi){
        .handle_mask = UINT32_MAX,
        .world = 0x44000000,
        .self = 0x44000001,
        .comm_null = 0x04000000,
        .group_null = 0x08000000,
        .type_null = 0x0c000000,
        .byte = 0x4c00010d,
        .request_null = 0x2c000000,
        .status_ignore = 1,
        .finished_mask = 0xfc000000, // the bits that say "a built-in request"
        .finished = 0x6c000000,
        .any_source = -2,
        .any_tag = -1,
        .proc_null = -1,
        .lock_exclusive = 234,
        .status_size = 20,
        .status_source = 2,
        .status_tag = 3,
    };
}

static void describe_standard(void) {
    abi = (struct abi){
        .handle_mask = UINTPTR_MAX,
        .world = 0x101,
        .self = 0x102,
        .comm_null = 0x100,
        .group_null = 0x108,
        .type_null = 0x200,
        .byte = 0x247,
        .request_null = 0x180,
        .status_ignore = 0,
        .finished_mask = UINTPTR_MAX,
        .finished = UINTPTR_MAX, // no handle, until one is found
        .any_source = -1,
        .any_tag = -2,
        .proc_null = -3,
        .lock_exclusive = 301,
        .status_size = 32,
        .status_source = 0,
        .status_tag = 1,
    };
}

bool abi_same_library(const void *address, const void *other) {
    Dl_info one, two;
    return dladdr(address, &one) && dladdr(other, &two) && one.dli_fbase == two.dli_fbase;
}

enum { NOT_STANDARD = -1, UNSTATED = 0 };

// The major version of the standard ABI that a library has. MPICH 4.3 has that ABI without the call
// that tells, and only the name by which the standard has programs link to it shows so.
static int standard_version(const void *library) {
    int (*ask)(int *major, int *minor) = probe_next("PMPI_Abi_get_version", NULL);
    int major, minor;
    if (abi_same_library(ask, library) && ask(&major, &minor) == 0)
        return major;
    Dl_info file;
    return dladdr(library, &file) && strstr(file.dli_fname, "/libmpi_abi.so") ? 1 : UNSTATED;
}

// A family's symbol counts only in the library that the program calls. One that translates another
// ABI has the real MPI loaded behind it. Open MPI 6 keeps its objects in a library of their own.
static bool describe(const void *library) {
    int version = standard_version(library);
    void *world = probe_next("ompi_mpi_comm_world", NULL);
    if (version == 1)
        describe_standard();
    else if (version > 1)
        return false;
    else if (abi_same_library(probe_next("MPIR_Dup_fn", NULL), library))
        describe_mpich();
    else if (world && (version == NOT_STANDARD || abi_same_library(world, library)))
        describe_open_mpi();
    else
        return false;
    return true;
}

#define FIND(name) (abi.name = probe_next("PMPI_" #name, NULL))

bool abi_detect(void) {
    // A profiler may define any PMPI name of a call that it measures, but has no use for this one.
    void *library = probe_next("PMPI_Get_library_version", NULL);
    if (!library || !describe(library)) {
        abi.Get_library_version = library;
        return false;
    }
    return FIND(Comm_rank) && FIND(Comm_size) && FIND(Comm_test_inter) && FIND(Comm_group) &&
           FIND(Comm_remote_group) && FIND(Win_get_group) && FIND(Group_size) &&
           FIND(Group_translate_ranks) && FIND(Group_incl) && FIND(Group_free) &&
           FIND(Type_size_x) && FIND(Test_cancelled) && FIND(Query_thread) &&
           FIND(Get_library_version) && FIND(Comm_create_keyval) && FIND(Comm_set_attr) &&
           FIND(Comm_free_keyval) && FIND(Initialized);
}

// MPICH 3.3 and the MPIs made from the first 3.4 give every send that is over at once one ordinary
// handle. In the standard ABI it is an address. Two sends to nobody show whether there is one.
void abi_find_shared_request(void) {
    int (*send)(void *, int, word, int, int, word, word *) = probe_next("PMPI_Isend", NULL);
    int (*wait)(word *, word) = probe_next("PMPI_Wait", NULL);
    word requests[2] = {0, 0};
    int sent = 0;
    while (abi.byte && send && wait && sent < 2 &&
           send(NULL, 0, abi.byte, abi.proc_null, 0, abi.self, &requests[sent]) == 0)
        sent++;
    if (sent == 2 && requests[0] == requests[1] && requests[0] != abi.request_null &&
        (requests[0] & abi.finished_mask) != abi.finished) {
        abi.finished_mask = abi.handle_mask;
        abi.finished = requests[0];
    }
    while (sent > 0)
        wait(&requests[--sent], abi.status_ignore);
}

// The standard ABI leaves room between the levels.
int abi_thread_level(void) {
    int level = THREAD_MULTIPLE;
    abi.Query_thread(&level);
    level = level >= 1024 ? level / 1024 : level;
    return level >= THREAD_SINGLE && level < THREAD_MULTIPLE ? level : THREAD_MULTIPLE;
}
