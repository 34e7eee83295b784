// Calls that arrive while the thread is already in one. Most are MPI's own, or a profiler's. One of
// the program's means that a callback made it, or that a signal handler jumped out of the
// outer call, which then never ends.
#include "mpi_call.h"
#include <link.h>
#include <string.h>

struct code {
    word start, size;
    bool is_mpi;
};

// The components and bindings of an MPI export nothing that sets them apart.
static bool is_part_of_mpi(const char *path) {
    static const char *const prefixes[] = {"libmpi", "libmca", "mca_", "libopen-", "libhcoll"};
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return false;
}

static int find_code(struct dl_phdr_info *object, size_t size, void *wanted) {
    (void)size;
    struct code *code = wanted;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
         part++) {
        word start = object->dlpi_addr + part->p_vaddr;
        if (part->p_type == PT_LOAD && code->start - start < part->p_memsz) {
            *code = (struct code){start, part->p_memsz,
                                  (word)abi.Get_library_version - start < part->p_memsz ||
                                      is_part_of_mpi(object->dlpi_name)};
            return 1;
        }
    }
    return 0;
}

bool mpi_abandon_outer_call(const struct entry *entry, word site) {
    static __thread struct code latest;
    if (mpi_profiler_ends_init(site))
        return true;
    // The callbacks of attributes copy and free their own communicators, which does no harm.
    if (entry->symbol[0] == 'P' || strncmp(entry->symbol, "MPI_Comm_", 9) == 0 ||
        strcmp(entry->symbol, "MPI_Type_free") == 0)
        return false;
    if (site - latest.start >= latest.size) {
        latest = (struct code){.start = site};
        dl_iterate_phdr(find_code, &latest);
    }
    if (latest.is_mpi)
        return false;
    ATOMIC_ADD(SUMMARY.lost.abandoned, 1);
    leave(0, 0);
    return true;
}
