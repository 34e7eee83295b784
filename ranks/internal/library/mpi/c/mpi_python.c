// Under mpi4py a return address says nothing of the script, so the call site is asked of Python,
// through calls that it has had since 3.9.
#include "mpi_call.h"
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

static struct {
    int (*Py_IsInitialized)(void);
    void *(*PyGILState_GetThisThreadState)(void);
    int (*PyGILState_Check)(void);
    void *(*PyInterpreterState_Main)(void);
    void *(*PyInterpreterState_ThreadHead)(void *);
    void *(*PyThreadState_Next)(void *);
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int);
    void (*PyErr_Fetch)(void **, void **, void **);
    void (*PyErr_Restore)(void *, void *, void *);
    void *(*PyEval_GetFrame)(void);
    void *(*PyFrame_GetCode)(void *);
    int (*PyFrame_GetLineNumber)(void *);
    void *(*PyObject_GetAttrString)(void *, const char *);
    const char *(*PyUnicode_AsUTF8AndSize)(void *, long *);
    void (*Py_DecRef)(void *);
} py;

#define FIND(name) (py.name = dlsym(RTLD_DEFAULT, #name))

void python_detect(void) {
    mpi_under_python = FIND(Py_IsInitialized) && FIND(PyGILState_GetThisThreadState) &&
                       FIND(PyGILState_Check) && FIND(PyInterpreterState_Main) &&
                       FIND(PyInterpreterState_ThreadHead) && FIND(PyThreadState_Next) &&
                       FIND(PyGILState_Ensure) && FIND(PyGILState_Release) && FIND(PyErr_Fetch) &&
                       FIND(PyErr_Restore) && FIND(PyEval_GetFrame) && FIND(PyFrame_GetCode) &&
                       FIND(PyFrame_GetLineNumber) && FIND(PyObject_GetAttrString) &&
                       FIND(PyUnicode_AsUTF8AndSize) && FIND(Py_DecRef);
    dlerror();
}

// Any other caller might hold a lock of its own that makes it unsafe to take the interpreter's, and
// has a call site of its own.
static bool from_mpi4py(word caller) {
    static word verdicts[1024]; // an address, shifted to make room for the answer
    word *slot = &verdicts[caller % COUNT_OF(verdicts)], verdict = LOAD(*slot);
    if (verdict >> 1 != caller) {
        Dl_info object;
        verdict = caller << 1 | (dladdr((void *)caller, &object) && object.dli_fname &&
                                 strstr(object.dli_fname, "/mpi4py/"));
        STORE(*slot, verdict);
    }
    return verdict & 1;
}

static void copy_attribute(char *to, size_t size, void *code, const char *name) {
    void *value = py.PyObject_GetAttrString(code, name);
    const char *text = value ? py.PyUnicode_AsUTF8AndSize(value, NULL) : NULL;
    probe_copy(to, size, text ? text : "");
    py.Py_DecRef(value);
}

static word intern(const struct script_site *site) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    uint32_t i = 0;
    while (i < SUMMARY.script_sites && (TABLES.script_sites[i].line != site->line ||
                                        strcmp(TABLES.script_sites[i].file, site->file) != 0))
        i++;
    if (i == SUMMARY.script_sites && i < MAX_SCRIPT_SITES) {
        TABLES.script_sites[i] = *site;
        RELEASE(SUMMARY.script_sites, i + 1);
    }
    pthread_mutex_unlock(&lock);
    return i < MAX_SCRIPT_SITES ? i + 1 : 0;
}

// mpi4py has let go of the interpreter's lock. A thread that took it may be blocked in MPI with it,
// waiting for the answer to this very call.
static bool may_take_lock(void *thread) {
    return thread && (!mpi_concurrent || py.PyGILState_Check() ||
                      (py.PyInterpreterState_ThreadHead(py.PyInterpreterState_Main()) == thread &&
                       !py.PyThreadState_Next(thread)));
}

word python_site(word caller) {
    if (!from_mpi4py(caller) || !py.Py_IsInitialized() ||
        !may_take_lock(py.PyGILState_GetThisThreadState()))
        return caller;
    struct script_site site = {0};
    void *exception[3];
    int state = py.PyGILState_Ensure();
    py.PyErr_Fetch(&exception[0], &exception[1], &exception[2]);
    void *frame = py.PyEval_GetFrame();
    if (frame) {
        void *code = py.PyFrame_GetCode(frame);
        site.line = py.PyFrame_GetLineNumber(frame);
        copy_attribute(site.file, sizeof site.file, code, "co_filename");
        copy_attribute(site.function, sizeof site.function, code, "co_name");
        py.Py_DecRef(code);
    }
    py.PyErr_Restore(exception[0], exception[1], exception[2]);
    py.PyGILState_Release(state);
    word number = frame ? intern(&site) : 0;
    return number ? number : caller;
}
