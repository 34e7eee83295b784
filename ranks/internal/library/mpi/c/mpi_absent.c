// Takes back the wrappers of the calls that the loaded MPI does not have. A program may ask whether
// one exists, as mpi4py does through weak symbols, and must get the answer that it would without
// the probe. Which MPI it is shows only at MPI_Init, when those symbols may be bound already.
#include "mpi_call.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

// What an object's dynamic section says.
struct dynamic {
    word base;
    const ElfW(Sym) * symbols;
    const char *names;
    const ElfW(Word) * hash;
    const ElfW(Rela) * relocations;
    size_t relocation_bytes;
};

static struct dynamic read_dynamic(word base, const ElfW(Dyn) * item) {
    struct dynamic d = {.base = base};
    for (; item->d_tag != DT_NULL; item++) {
        // The loader adds the base to these, unless the section is read-only.
        const void *address = (void *)(item->d_un.d_ptr + (item->d_un.d_ptr < base ? base : 0));
        if (item->d_tag == DT_SYMTAB)
            d.symbols = address;
        else if (item->d_tag == DT_STRTAB)
            d.names = address;
        else if (item->d_tag == DT_HASH)
            d.hash = address;
        else if (item->d_tag == DT_RELA)
            d.relocations = address;
        else if (item->d_tag == DT_RELASZ)
            d.relocation_bytes = item->d_un.d_val;
    }
    return d;
}

static struct {
    int memory; // through which read-only pages can be written
    size_t count;
    word wrappers[2 * MAX_NAMES];
} absent;

static void erase(const void *place) {
    ssize_t written = pwrite(absent.memory, &(word){0}, sizeof(word), (off_t)(word)place);
    (void)written; // where the kernel refuses, the wrapper stays and returns an error
}

static bool is_absent(word address) {
    for (size_t i = 0; i < absent.count; i++)
        if (absent.wrappers[i] == address)
            return true;
    return false;
}

static void unbind_weak_symbols(const struct dynamic *d) {
    for (size_t i = 0; d->symbols && i < d->relocation_bytes / sizeof *d->relocations; i++) {
        const ElfW(Sym) *symbol = &d->symbols[ELF64_R_SYM(d->relocations[i].r_info)];
        const word *slot = (word *)(d->base + d->relocations[i].r_offset);
        if (symbol != d->symbols && ELF64_ST_BIND(symbol->st_info) == STB_WEAK &&
            symbol->st_shndx == SHN_UNDEF && is_absent(*slot))
            erase(slot);
    }
}

static int visit(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size, (void)unused;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC) {
            word section = object->dlpi_addr + object->dlpi_phdr[i].p_vaddr;
            struct dynamic d = read_dynamic(object->dlpi_addr, (void *)section);
            unbind_weak_symbols(&d);
        }
    return 0;
}

// The loader passes over a symbol whose value is 0.
static void hide_wrappers(const struct dynamic *own, void *library) {
    for (size_t i = 1; own->hash && i < own->hash[1]; i++) {
        const ElfW(Sym) *symbol = &own->symbols[i];
        const char *name = own->names + symbol->st_name;
        if (symbol->st_shndx == SHN_UNDEF || mpi_look_ahead(name) ||
            strncmp(name + (name[0] == 'P'), "MPI_", 4) != 0 || dlsym(library, name) ||
            absent.count == COUNT_OF(absent.wrappers))
            continue;
        absent.wrappers[absent.count++] = own->base + symbol->st_value;
        erase(&symbol->st_value);
    }
}

void mpi_withdraw_absent(void) {
    Dl_info mpi, probe;
    if (!dladdr((void *)abi.Get_library_version, &mpi) || !dladdr((void *)visit, &probe))
        return;
    void *library = dlopen(mpi.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (library && (absent.memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC)) >= 0) {
        struct dynamic own = read_dynamic((word)probe.dli_fbase, _DYNAMIC);
        hide_wrappers(&own, library);
        dl_iterate_phdr(visit, NULL);
        close(absent.memory);
    }
    if (library)
        dlclose(library);
    dlerror();
}
