cimport cython


@cython.locals(step=Py_ssize_t, row=Py_ssize_t, place=Py_ssize_t, is_over=bint)
cpdef list overfilling_steps(
    const long long[:] firsts,
    const long long[:] lasts,
    const long long[:] signs,
    const long long[:] places,
    const long long[:] amounts,
    long long[:] room,
)
