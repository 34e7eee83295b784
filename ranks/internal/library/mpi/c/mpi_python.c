// Under Python a return address says nothing of the script, so its frames are asked of the
// interpreter, through calls that it has had since 3.9.
#include "mpi_call.h"
#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

enum { DEEPEST = 16 };

static struct {
    int (*Py_IsInitialized)(void);
    void *(*PyGILState_GetThisThreadState)(void);
    void *(*attached_thread)(void);
    void *(*PyInterpreterState_Main)(void);
    void *(*PyInterpreterState_ThreadHead)(void *);
    void *(*PyThreadState_Next)(void *);
    int (*PyGILState_Ensure)(void);
    void (*PyGILState_Release)(int);
    void (*PyErr_Fetch)(void **, void **, void **);
    void (*PyErr_Restore)(void *, void *, void *);
    void *(*PyThreadState_GetFrame)(void *);
    void *(*PyFrame_GetBack)(void *);
    void *(*PyFrame_GetCode)(void *);
    int (*PyFrame_GetLineNumber)(void *);
    void *(*PyObject_GetAttrString)(void *, const char *);
    void *(*PyObject_Str)(void *);
    void *(*PyObject_CallMethod)(void *, const char *, const char *, ...);
    void *(*PyImport_ImportModule)(const char *);
    void *(*PyCFunction_NewEx)(void *, void *, void *);
    void *(*PySys_GetObject)(const char *);
    void *(*PyLong_FromLong)(long);
    long (*PyLong_AsLong)(void *);
    const char *(*PyUnicode_AsUTF8AndSize)(void *, long *);
    void (*Py_IncRef)(void *), (*Py_DecRef)(void *);
    int (*PyGC_Disable)(void), (*PyGC_Enable)(void); // from 3.10
} py;

void *python_interpreter;

// Any other caller might hold a lock of its own that makes it unsafe to take the interpreter's.
bool python_is_mpi4py(word caller) {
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

// A visit leaves the interpreter as it was: with its pending exception, and no garbage collected.
struct visit {
    void *thread, *exception[3];
    int lock, collects;
};

// mpi4py lets go of the interpreter's lock. A thread that took it may be blocked in MPI with it,
// waiting for the answer to this very call.
static bool begin(struct visit *v, word caller) {
    if (!py.Py_IsInitialized() || !(v->thread = py.PyGILState_GetThisThreadState()))
        return false;
    if (py.attached_thread() != v->thread &&
        (!python_is_mpi4py(caller) ||
         (mpi_concurrent &&
          (py.PyInterpreterState_ThreadHead(py.PyInterpreterState_Main()) != v->thread ||
           py.PyThreadState_Next(v->thread)))))
        return false;
    v->lock = py.PyGILState_Ensure();
    v->collects = py.PyGC_Disable && py.PyGC_Disable();
    py.PyErr_Fetch(&v->exception[0], &v->exception[1], &v->exception[2]);
    return true;
}

static void end(struct visit *v) {
    py.PyErr_Restore(v->exception[0], v->exception[1], v->exception[2]);
    if (v->collects)
        py.PyGC_Enable();
    py.PyGILState_Release(v->lock);
}

// It takes over the reference to the string, which may be NULL.
static void copy_text(char *to, size_t size, void *string) {
    const char *text = string ? py.PyUnicode_AsUTF8AndSize(string, NULL) : NULL;
    probe_copy(to, size, text ? text : "");
    py.Py_DecRef(string);
}

// A site keeps its code alive, so that the address stays the same code's.
static word script_site(void *frame, int line) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct {
        void *code;
        int line;
        uint16_t site;
    } known[2 * MAX_SCRIPT_SITES];
    void *code = py.PyFrame_GetCode(frame);
    size_t i = ((word)code / 16 * 31 + (unsigned)line) % COUNT_OF(known);
    pthread_mutex_lock(&lock);
    while (known[i].site && (known[i].code != code || known[i].line != line))
        i = (i + 1) % COUNT_OF(known);
    if (!known[i].site && SUMMARY.script_sites < MAX_SCRIPT_SITES) {
        struct script_site *site = &TABLES.script_sites[SUMMARY.script_sites];
        py.Py_IncRef(known[i].code = code);
        site->line = known[i].line = line;
        copy_text(site->file, sizeof site->file, py.PyObject_GetAttrString(code, "co_filename"));
        copy_text(site->function, sizeof site->function,
                  py.PyObject_GetAttrString(code, "co_name"));
        RELEASE(SUMMARY.script_sites, known[i].site = (uint16_t)(SUMMARY.script_sites + 1));
    }
    word site = known[i].site;
    pthread_mutex_unlock(&lock);
    py.Py_DecRef(code);
    return site;
}

word python_context(uint16_t native, word caller) {
    struct visit v;
    if (!begin(&v, caller))
        return native;
    uint16_t context = native;
    void *frame = py.PyThreadState_GetFrame(v.thread);
    for (int depth = 0; frame && context && depth < DEEPEST; depth++) {
        word site = script_site(frame, py.PyFrame_GetLineNumber(frame));
        context = site ? context_extend(context, site) : 0;
        void *inner = frame;
        frame = py.PyFrame_GetBack(inner);
        py.Py_DecRef(inner);
    }
    py.Py_DecRef(frame);
    end(&v);
    return context ? context : caller;
}

// A traceback runs from the outermost frame inward.
static uint16_t traceback_context(void *traceback, int depth) {
    void *frame = depth < 4 * DEEPEST ? py.PyObject_GetAttrString(traceback, "tb_frame") : NULL;
    if (!frame)
        return 0;
    void *line = py.PyObject_GetAttrString(traceback, "tb_lineno");
    void *next = py.PyObject_GetAttrString(traceback, "tb_next");
    word site = line ? script_site(frame, (int)py.PyLong_AsLong(line)) : 0;
    uint16_t inner = next ? traceback_context(next, depth + 1) : 0;
    py.Py_DecRef(next), py.Py_DecRef(line), py.Py_DecRef(frame);
    return site ? context_extend(inner, site) : inner;
}

// mpi4py calls MPI_Finalize once the interpreter is gone, and the exception with it.
static void *note_exception(void *module, void *arguments) {
    (void)module, (void)arguments;
    struct exception *e = &SUMMARY.exception;
    struct visit v;
    if (begin(&v, 0)) {
        void *type = py.PySys_GetObject("last_type"), *value = py.PySys_GetObject("last_value");
        void *traceback = py.PySys_GetObject("last_traceback");
        if (type && value && traceback) {
            copy_text(e->message, sizeof e->message, py.PyObject_Str(value));
            copy_text(e->type, sizeof e->type, py.PyObject_GetAttrString(type, "__name__"));
            e->site = traceback_context(traceback, 0);
        }
        end(&v);
    }
    return py.PyLong_FromLong(0);
}

static void watch_for_exception(word caller) {
    enum { NO_ARGUMENTS = 4 };
    static struct {
        const char *name;
        void *(*function)(void *, void *);
        int flags;
        const char *help;
    } method = {"mpistuck", note_exception, NO_ARGUMENTS, NULL};
    struct visit v;
    if (!begin(&v, caller))
        return;
    void *module = py.PyImport_ImportModule("atexit");
    void *function = module ? py.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
    if (function)
        py.Py_DecRef(py.PyObject_CallMethod(module, "register", "O", function));
    py.Py_DecRef(function), py.Py_DecRef(module);
    end(&v);
}

#define FIND(name) (py.name = dlsym(RTLD_DEFAULT, #name))

void python_detect(word caller) {
    if (!(py.attached_thread = dlsym(RTLD_DEFAULT, "PyThreadState_GetUnchecked")))
        py.attached_thread = dlsym(RTLD_DEFAULT, "_PyThreadState_UncheckedGet");
    mpi_under_python =
        py.attached_thread && FIND(Py_IsInitialized) && FIND(PyGILState_GetThisThreadState) &&
        FIND(PyInterpreterState_Main) && FIND(PyInterpreterState_ThreadHead) &&
        FIND(PyThreadState_Next) && FIND(PyGILState_Ensure) && FIND(PyGILState_Release) &&
        FIND(PyErr_Fetch) && FIND(PyErr_Restore) && FIND(PyThreadState_GetFrame) &&
        FIND(PyFrame_GetBack) && FIND(PyFrame_GetCode) && FIND(PyFrame_GetLineNumber) &&
        FIND(PyObject_GetAttrString) && FIND(PyObject_Str) && FIND(PyObject_CallMethod) &&
        FIND(PyImport_ImportModule) && FIND(PyCFunction_NewEx) && FIND(PySys_GetObject) &&
        FIND(PyLong_FromLong) && FIND(PyLong_AsLong) && FIND(PyUnicode_AsUTF8AndSize) &&
        FIND(Py_IncRef) && FIND(Py_DecRef);
    if (mpi_under_python) {
        FIND(PyGC_Disable), FIND(PyGC_Enable);
        python_interpreter = py.Py_IsInitialized;
        watch_for_exception(caller);
    }
    dlerror();
}
