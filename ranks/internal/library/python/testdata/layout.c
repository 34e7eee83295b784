// Prints one entry of layouts_gen.go, from the headers of the Python that it is built with.
#if __has_include(<patchlevel.h>)
#define Py_BUILD_CORE
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#define V PY_MINOR_VERSION
#if V >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#endif

#define VALUE(name, value) printf("%s: {fixed: %zu},\n", #name, (size_t)(value))
#define FIXED(name, type, member) VALUE(name, offsetof(type, member))
#if V >= 13
#define LISTED(name, listed, type, member)                                                         \
    printf("%s: {listed: %zu},\n", #name, offsetof(_Py_DebugOffsets, listed))
#else
#define LISTED(name, listed, type, member) FIXED(name, type, member)
#endif

static void frames(void) {
#if V >= 11
    LISTED(firstThread, interpreter_state.threads_head, PyInterpreterState, threads.head);
    LISTED(threadTID, thread_state.native_thread_id, PyThreadState, native_thread_id);
    LISTED(threadFrame, thread_state.current_frame, PyThreadState, cframe);
    LISTED(framePrevious, interpreter_frame.previous, _PyInterpreterFrame, previous);
    LISTED(frameCode, interpreter_frame.executable, _PyInterpreterFrame, f_code);
    LISTED(frameInstruction, interpreter_frame.instr_ptr, _PyInterpreterFrame, prev_instr);
    LISTED(frameLocals, interpreter_frame.localsplus, _PyInterpreterFrame, localsplus);
    LISTED(frameOwner, interpreter_frame.owner, _PyInterpreterFrame, owner);
    FIXED(frameGlobals, _PyInterpreterFrame, f_globals);
    LISTED(codeInstructions, code_object.co_code_adaptive, PyCodeObject, co_code_adaptive);
    LISTED(codeNames, code_object.localsplusnames, PyCodeObject, co_localsplusnames);
    FIXED(keysIndexBytes, PyDictKeysObject, dk_log2_index_bytes);
    FIXED(keysKind, PyDictKeysObject, dk_kind);
    FIXED(keysUsed, PyDictKeysObject, dk_nentries);
    FIXED(keysIndexes, PyDictKeysObject, dk_indices);
#else
    FIXED(firstThread, PyInterpreterState, tstate_head);
    FIXED(threadHandle, PyThreadState, thread_id);
    FIXED(threadFrame, PyThreadState, frame);
    FIXED(framePrevious, PyFrameObject, f_back);
    FIXED(frameCode, PyFrameObject, f_code);
    FIXED(frameInstruction, PyFrameObject, f_lasti);
    FIXED(frameLocals, PyFrameObject, f_localsplus);
    FIXED(frameGlobals, PyFrameObject, f_globals);
    FIXED(codeNames, PyCodeObject, co_varnames);
#endif
#if V == 11 || V == 12
    FIXED(cframeFrame, _PyCFrame, current_frame);
    FIXED(cframePrevious, _PyCFrame, previous);
#endif
#if V == 11
    FIXED(frameIsEntry, _PyInterpreterFrame, is_entry);
#endif
#if V == 9
    FIXED(codeLines, PyCodeObject, co_lnotab);
#else
    LISTED(codeLines, code_object.linetable, PyCodeObject, co_linetable);
#endif
}

static void objects(void) {
    LISTED(codeFile, code_object.filename, PyCodeObject, co_filename);
    LISTED(codeName, code_object.name, PyCodeObject, co_name);
    LISTED(codeFirstLine, code_object.firstlineno, PyCodeObject, co_firstlineno);
    LISTED(codeArguments, code_object.argcount, PyCodeObject, co_argcount);
    LISTED(objectType, pyobject.ob_type, PyObject, ob_type);
    LISTED(objectSize, tuple_object.ob_size, PyVarObject, ob_size);
    LISTED(typeName, type_object.tp_name, PyTypeObject, tp_name);
    LISTED(tupleItems, tuple_object.ob_item, PyTupleObject, ob_item);
    LISTED(bytesData, bytes_object.ob_sval, PyBytesObject, ob_sval);
    LISTED(floatValue, float_object.ob_fval, PyFloatObject, ob_fval);
    LISTED(dictKeys, dict_object.ma_keys, PyDictObject, ma_keys);
    LISTED(textState, unicode_object.state, PyASCIIObject, state);
    LISTED(textLength, unicode_object.length, PyASCIIObject, length);
    VALUE(textASCII, sizeof(PyASCIIObject));
    VALUE(textWide, sizeof(PyCompactUnicodeObject));
    FIXED(cellValue, PyCellObject, ob_ref);
#if V >= 12
    LISTED(intDigits, long_object.ob_digit, PyLongObject, long_value.ob_digit);
#else
    FIXED(intDigits, PyLongObject, ob_digit);
#endif
}

int main(void) {
    LISTED(firstInterpreter, runtime_state.interpreters_head, _PyRuntimeState, interpreters.head);
    LISTED(nextInterpreter, interpreter_state.next, PyInterpreterState, next);
    LISTED(nextThread, thread_state.next, PyThreadState, next);
#if V >= 12
    LISTED(gilLocked, interpreter_state.gil_runtime_state_locked, PyInterpreterState, _gil.locked);
    LISTED(gilHolder, interpreter_state.gil_runtime_state_holder, PyInterpreterState,
           _gil.last_holder);
#else
    FIXED(gilLocked, _PyRuntimeState, ceval.gil.locked);
    FIXED(gilHolder, _PyRuntimeState, ceval.gil.last_holder);
#endif
    frames();
    objects();
}
#endif
