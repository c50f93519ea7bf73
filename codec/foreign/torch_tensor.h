/* Recognises the calls by which PyTorch's pickles make tensors. */
#pragma once

#include "codec/foreign/foreign.h"
#include "codec/foreign/pickle.h"

struct torch_tensor {
    struct foreign_tensor foreign; /* Its offset counts from the start of the storage. */
    int64_t strides[MAX_RANK];
    struct span storage; /* Its key. */
    uint64_t storage_size;
};

/* Leaves `out->foreign.type` NULL if the object is no dense tensor of a type that Hurray has. If it
 * is some other tensor, `*instead` says what. */
int torch_tensor_of(const struct pickled *object, struct torch_tensor *out, const char **instead,
                    struct error *err);
