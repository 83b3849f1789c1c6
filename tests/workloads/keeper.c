/* A Python extension whose one function leaks 30,000 bytes a call. */
#include <Python.h>

static void *volatile kept;

static PyObject *keeps_in_extension(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    kept = malloc(30000);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {{"keep", keeps_in_extension, METH_NOARGS, NULL}, {NULL, NULL, 0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "keeper", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit_keeper(void) { return PyModule_Create(&definition); }
