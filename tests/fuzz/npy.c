#include "codec/foreign/npy.h"

#include "codec/writer/plan.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO(source_close) struct source *file = NULL;
    AUTO(plan_free) struct plan *plan = NULL;
    struct foreign_tensor tensor;
    struct error err;
    uint32_t digest;
    if (memory_source(span_at(data, size), &file, &err) || plan_new(true, &plan, &err))
        abort();
    if (npy_read_header(file, &tensor, &err) != 0)
        return 0;
    if (plan_add_foreign(plan, file, span_of("array"), &tensor, &err) ||
        exercise_volume(plan->volume, &digest, &err))
        abort();
    return 0;
}
